#pragma once

#include <cuferry/core/arithmetic.hpp>
#include <cuferry/core/copy_terms.hpp>
#include <cuferry/core/error.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>

CUFERRY_NAMESPACE_BEGIN
namespace detail {

inline void validate_side(const char* call, const char* side, const void* data, std::size_t bytes) {
  if (data == nullptr) {
    reject(call, std::string("the ") + side + " is null, but the size is " + std::to_string(bytes));
  }
  if (bytes > PTRDIFF_MAX || bytes > UINTPTR_MAX - address_of(data)) {
    reject(call, std::to_string(bytes) + " bytes from the " + side + " wrap the address space");
  }
}

/// For a copy of at least one byte.
inline byte_copy validated(const char* call, void* dst, const void* src, std::size_t bytes) {
  validate_side(call, "destination", dst, bytes);
  validate_side(call, "source", src, bytes);
  const std::size_t distance =
      std::max(address_of(dst), address_of(src)) - std::min(address_of(dst), address_of(src));
  if (distance < bytes) {
    reject(call, "the ranges overlap: they are " + std::to_string(bytes) +
                     " bytes long, and start " + std::to_string(distance) + " apart");
  }
  return {static_cast<std::byte*>(dst), static_cast<const std::byte*>(src), bytes};
}

}  // namespace detail
CUFERRY_NAMESPACE_END
