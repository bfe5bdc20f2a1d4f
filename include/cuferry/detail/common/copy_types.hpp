#pragma once

#include <cuferry/types.h>
#include <cuferry/detail/common/macros.hpp>

#include <cstddef>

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

/// `height` rows of `width` bytes, which start a pitch apart.
struct row_copy {
  std::byte* dst;
  std::size_t dst_pitch;
  const std::byte* src;
  std::size_t src_pitch;
  std::size_t width;
  std::size_t height;

  [[nodiscard]] byte_copy row(std::size_t index) const {
    return {dst + index * dst_pitch, src + index * src_pitch, width};
  }
};

/// Whether the driver's 2D copy takes such rows. It has 31 bits for a pitch.
constexpr bool dma_takes_pitches(std::size_t width, std::size_t one, std::size_t other) {
  return width <= one && width <= other && (one | other) >> 31 == 0;
}

using dimension = cuferry_dimension;

CUFERRY_DETAIL_END
