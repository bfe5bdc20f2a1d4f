#pragma once

// The format in which tiles are compressed. It lives only in memory, and may change in any release.
//
// A *tile* is 4 KiB of elements. One that doesn't shrink, or is short because the range ends in it,
// is stored as it is. Any other is stored as these parts, each padded to four bytes:
//
// 1. A `tile_header`, with only as many planes as an element has bytes.
// 2. If zero elements are left out, a mask with one bit for each element that is kept.
// 3. For each byte of an element, from the lowest, the *plane* of that byte of all kept elements.
//
// A *row* is 32 successive bytes of a plane, so it is one step of a warp or one AVX2 register.

#include <cuferry/detail/common/arithmetic.hpp>

#include <cstddef>
#include <cstdint>
#include <cstring>

CUFERRY_DETAIL_BEGIN
namespace tiles {

inline constexpr unsigned tile_bytes = 4096;
inline constexpr unsigned row_size = 32;
inline constexpr unsigned max_width = 8;

/// Tiles are moved in these units, and a stored tile is padded to whole ones.
struct alignas(16) word {
  std::uint64_t low;
  std::uint64_t high;
};

inline constexpr unsigned word_bytes = sizeof(word);

/// How a range is cut into elements.
struct element_format {
  unsigned width;  ///< 1, 2, 4 or 8 bytes.
  /// Each element is rotated left by one bit before it is split into planes. That takes the sign
  /// out of the way, so that the top byte of a `float` or a bfloat16 is its exponent.
  bool is_float;
};

enum class plane_kind : std::uint8_t {
  constant,  ///< Every byte is `base`, and nothing is stored.
  raw,       ///< The bytes as they are.
  /// Each byte has a code of three bits, which is its distance above `base` modulo 256, or else
  /// `escape_code`. Each row has three 32-bit masks, one for each bit of its codes. The escaped
  /// bytes follow the last row, in order.
  narrow,
};

inline constexpr unsigned code_bits = 3;
inline constexpr unsigned escape_code = 7;
inline constexpr unsigned mask_bytes = sizeof(std::uint32_t);

struct alignas(4) plane_header {
  plane_kind kind;
  std::uint8_t base;
  std::uint16_t escapes;
};

struct tile_header {
  std::uint32_t kept;  ///< The elements in each plane. There is a mask unless that is all of them.
  plane_header planes[max_width];  // NOLINT(modernize-avoid-c-arrays)
};

constexpr CUFERRY_HOST_DEVICE unsigned padded(unsigned size, unsigned step) {
  return (size + step - 1) / step * step;
}

constexpr CUFERRY_HOST_DEVICE unsigned rows_of(unsigned count) {
  return (count + row_size - 1) / row_size;
}

/// Where the mask of kept elements starts.
constexpr CUFERRY_HOST_DEVICE unsigned header_bytes(unsigned width) {
  return static_cast<unsigned>(sizeof(std::uint32_t) + width * sizeof(plane_header));
}

/// Where the first plane starts.
constexpr CUFERRY_HOST_DEVICE unsigned planes_offset(unsigned width, unsigned kept) {
  const unsigned count = tile_bytes / width;
  return header_bytes(width) + (kept == count ? 0 : rows_of(count) * mask_bytes);
}

/// Where the masks of that row start within a narrow plane.
constexpr CUFERRY_HOST_DEVICE unsigned codes_offset(unsigned row) {
  return row * code_bits * mask_bytes;
}

constexpr CUFERRY_HOST_DEVICE unsigned plane_bytes(plane_header plane, unsigned kept) {
  if (plane.kind == plane_kind::constant) return 0;
  if (plane.kind == plane_kind::raw) return padded(kept, mask_bytes);
  return codes_offset(rows_of(kept)) + padded(plane.escapes, mask_bytes);
}

/// Reads a `T` from bytes that are aligned for one.
template <class T>
CUFERRY_HOST_DEVICE T read(const std::byte* from) {
#ifdef __CUDA_ARCH__
  return *reinterpret_cast<const T*>(from);
#else
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
#endif
}

/// Writes a `T` to bytes that are aligned for one.
template <class T>
CUFERRY_HOST_DEVICE void write(std::byte* to, T value) {
#ifdef __CUDA_ARCH__
  *reinterpret_cast<T*>(to) = value;
#else
  std::memcpy(to, &value, sizeof value);
#endif
}

}  // namespace tiles
CUFERRY_DETAIL_END
