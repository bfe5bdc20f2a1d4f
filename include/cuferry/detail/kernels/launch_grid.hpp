#pragma once

#include <cuferry/detail/common/arithmetic.hpp>

#include <algorithm>
#include <cstddef>

// An array stays in registers only if the loop over it is unrolled.
#ifdef __CUDA_ARCH__
#define CUFERRY_UNROLL _Pragma("unroll")
#define CUFERRY_NO_UNROLL _Pragma("unroll 1")
#else
#define CUFERRY_UNROLL
#define CUFERRY_NO_UNROLL
#endif

CUFERRY_DETAIL_BEGIN

inline constexpr std::size_t warp_size = 32;
inline constexpr unsigned max_block_threads = 1024;
/// For the kernels that scatter or convert, whose threads need more registers.
inline constexpr unsigned max_reshaping_threads = 512;
/// A kernel reaches the host fastest in aligned requests of this size.
inline constexpr std::size_t link_line = 128;

struct launch_grid {
  unsigned blocks;
  unsigned threads;  ///< In each block.

  [[nodiscard]] CUFERRY_HOST_DEVICE std::size_t size() const {
    return std::size_t{blocks} * threads;
  }
};

/// A grid of about `wanted` threads, within the limits. Its blocks are no larger than needed,
/// because a small block finds room sooner on a busy GPU.
inline launch_grid grid_for(std::size_t wanted, unsigned max_threads, unsigned max_blocks) {
  const std::size_t threads =
      std::clamp<std::size_t>(round_up(wanted, warp_size), 4 * warp_size, max_threads);
  const std::size_t blocks =
      std::clamp<std::size_t>(round_up(wanted, threads) / threads, 1, max_blocks);
  return {static_cast<unsigned>(blocks), static_cast<unsigned>(threads)};
}

CUFERRY_DETAIL_END
