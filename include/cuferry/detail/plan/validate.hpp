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

inline void validate(const char* call, const byte_copy& copy) {
  validate_side(call, "destination", copy.dst, copy.bytes);
  validate_side(call, "source", copy.src, copy.bytes);
  const std::uintptr_t dst = address_of(copy.dst);
  const std::uintptr_t src = address_of(copy.src);
  const std::size_t distance = std::max(dst, src) - std::min(dst, src);
  if (distance < copy.bytes) {
    reject(call, "the ranges overlap: they are " + std::to_string(copy.bytes) +
                     " bytes long, and start " + std::to_string(distance) + " apart");
  }
}

}  // namespace detail
CUFERRY_NAMESPACE_END
