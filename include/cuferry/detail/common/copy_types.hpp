#pragma once

#include <cuferry/detail/common/arithmetic.hpp>

#include <cstddef>
#include <cstdint>

CUFERRY_DETAIL_BEGIN

/// Host memory counts as pinned only if one registration covers all of it.
enum class memory_kind { pageable, pinned, device, managed };

enum class priority { background = -1, normal, urgent };

enum class direction { upload, download };

/// Where a host copy leaves the cache lines that it writes.
enum class caching {
  keep,                  ///< In the core's own cache.
  demote,                ///< In the cache that the cores share.
  bypass,                ///< In memory.
  bypass_demote_source,  ///< In memory, and those that it reads go to the shared cache.
};

struct byte_copy {
  std::byte* dst;
  const std::byte* src;
  std::size_t bytes;
};

/// Strides and pitches are unsigned, so that sums of them can't overflow. One that runs *backward*
/// is the negative number, wrapped around.
constexpr bool is_backward(std::size_t stride) { return stride > PTRDIFF_MAX; }

/// How many bytes a stride covers, in either direction.
constexpr std::size_t length_of(std::size_t stride) {
  return is_backward(stride) ? 0 - stride : stride;
}

/// `height` rows of `width` bytes, which start a pitch apart.
struct row_copy {
  std::byte* dst;
  std::size_t dst_pitch;
  const std::byte* src;
  std::size_t src_pitch;
  std::size_t width;
  std::size_t height;

  [[nodiscard]] byte_copy row(std::size_t index) const {
    return {pointer_to(address_of(dst) + index * dst_pitch),
            pointer_to(address_of(src) + index * src_pitch), width};
  }
};

/// Whether the driver's 2D copy takes such rows. It has 31 bits for a pitch.
constexpr bool dma_takes_pitches(std::size_t width, std::size_t one, std::size_t other) {
  return width <= one && width <= other && (one | other) >> 31 == 0;
}

/// One axis of a strided copy. The strides are in bytes.
struct dimension {
  std::size_t extent;
  std::size_t dst_stride;
  std::size_t src_stride;
};

CUFERRY_DETAIL_END
