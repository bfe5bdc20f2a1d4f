#pragma once

#include <cuferry/config.hpp>
#include <cuferry/detail/common/arithmetic.hpp>
#include <cuferry/detail/common/copy_types.hpp>
#include <cuferry/detail/common/failure.hpp>
#include <cuferry/segment.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>

CUFERRY_DETAIL_BEGIN

inline bool is_valid_side(const void* data, std::size_t bytes) {
  return data != nullptr && bytes <= PTRDIFF_MAX && bytes <= UINTPTR_MAX - address_of(data);
}

CUFERRY_COLD inline std::string fault_of_side(const char* side, const void* data,
                                              std::size_t bytes) {
  if (data == nullptr) return text("the %s is null, but the size is %zu", side, bytes);
  return text("%zu bytes from the %s wrap the address space", bytes, side);
}

inline void validate_side(const char* call, const char* side, const void* data, std::size_t bytes) {
  if (!is_valid_side(data, bytes)) reject(call, fault_of_side(side, data, bytes));
}

inline std::size_t distance_between(const void* one, const void* other) {
  return std::max(address_of(one), address_of(other)) -
         std::min(address_of(one), address_of(other));
}

/// Rejects two sides that overlap. Neither side may be empty.
inline void validate_apart(const char* call, const void* dst, std::size_t dst_bytes,
                           const void* src, std::size_t src_bytes) {
  const std::size_t distance = distance_between(dst, src);
  if (distance < (address_of(dst) < address_of(src) ? dst_bytes : src_bytes)) {
    reject(call, text("the two sides overlap: they start %zu bytes apart", distance));
  }
}

/// Whether both sides are valid and don't overlap. The copy must have at least one byte.
inline bool is_valid(const segment& copy) {
  return is_valid_side(copy.dst, copy.bytes) && is_valid_side(copy.src, copy.bytes) &&
         distance_between(copy.dst, copy.src) >= copy.bytes;
}

CUFERRY_COLD inline std::string fault_of(const segment& copy) {
  const auto [dst, src, bytes] = copy;
  if (!is_valid_side(dst, bytes)) return fault_of_side("destination", dst, bytes);
  if (!is_valid_side(src, bytes)) return fault_of_side("source", src, bytes);
  return text("the ranges overlap: they are %zu bytes long, and start %zu apart", bytes,
              distance_between(dst, src));
}

inline byte_copy as_bytes(const segment& copy) {
  return {static_cast<std::byte*>(copy.dst), static_cast<const std::byte*>(copy.src), copy.bytes};
}

inline byte_copy validated(const char* call, const segment& copy) {
  if (!is_valid(copy)) reject(call, fault_of(copy));
  return as_bytes(copy);
}

[[noreturn]] inline void reject_piece(const char* call, std::size_t index,
                                      const std::string& cause) {
  reject(call, text("piece %zu: %s", index, cause.c_str()));
}

/// Checks every piece, and returns the first that is not empty, if any.
inline const segment* validate_batch(const char* call, const segment* pieces, std::size_t count) {
  const segment* first = nullptr;
  std::size_t total = 0;
  for (std::size_t i = 0; i < count; ++i) {
    if (pieces[i].bytes == 0) continue;
    if (!is_valid(pieces[i])) reject_piece(call, i, fault_of(pieces[i]));
    total += pieces[i].bytes;
    if (total > PTRDIFF_MAX) reject_piece(call, i, "the sum of the sizes overflows");
    if (first == nullptr) first = pieces + i;
  }
  return first;
}

CUFERRY_COLD inline void validate_config(const char* call, const config& settings) {
  const auto require = [&](bool valid, const char* name, auto value, const char* range) {
    if (valid) return;
    reject(call,
           text("config::%s is %s, but must be %s", name, std::to_string(value).c_str(), range));
  };
  require(settings.staging_bytes >= mib, "staging_bytes", settings.staging_bytes, "at least 1 MiB");
  require(settings.stream_staging_bytes >= 256 * kib, "stream_staging_bytes",
          settings.stream_staging_bytes, "at least 256 KiB");
  require(settings.file_buffer_bytes == 0 || settings.file_buffer_bytes >= mib, "file_buffer_bytes",
          settings.file_buffer_bytes, "at least 1 MiB, or zero");
  require(settings.workers >= 0 && settings.workers <= 256, "workers", settings.workers,
          "from 0 to 256");
  require(settings.copy_engines >= 0, "copy_engines", settings.copy_engines, "at least 0");
}

CUFERRY_DETAIL_END
