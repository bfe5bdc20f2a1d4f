#pragma once

// The codec is written for 32 lanes that work on one tile together. A `Lanes` type says how they
// run: `loop_lanes` on one CPU thread, and `warp_lanes` as a warp of the GPU.
//
// Code outside the functions that a `Lanes` type is given must compute the same in every lane. A
// lane may read what another has written only after a `sync`.

#include <cuferry/detail/kernels/launch_grid.hpp>
#include <cuferry/detail/tiles/format.hpp>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

CUFERRY_DETAIL_BEGIN
namespace tiles {

struct loop_lanes {
  /// One value for each lane. A lane may touch only its own.
  template <class T>
  using values = std::array<T, row_size>;

  template <class Step>
  static void each(const Step& step) {
    for (unsigned lane = 0; lane < row_size; ++lane) step(lane);
  }

  /// A mask of the lanes that pass the test.
  template <class Test>
  static std::uint32_t ballot(const Test& test) {
    std::uint32_t mask = 0;
    each([&](unsigned lane) { mask |= (test(lane) ? 1U : 0U) << lane; });
    return mask;
  }

  template <class Value>
  static unsigned sum(const Value& value) {
    unsigned total = 0;
    each([&](unsigned lane) { total += value(lane); });
    return total;
  }

  template <class Value>
  static unsigned max(const Value& value) {
    unsigned most = 0;
    each([&](unsigned lane) { most = std::max(most, value(lane)); });
    return most;
  }

  static void sync() {}

  /// Adds to a counter that other lanes or tiles add to as well, and returns its earlier value.
  static std::uint32_t fetch_add(std::uint32_t& counter, std::uint32_t amount) {
    counter += amount;
    return counter - amount;
  }
};

inline CUFERRY_HOST_DEVICE unsigned count_bits(std::uint32_t mask) {
#ifdef __CUDA_ARCH__
  return static_cast<unsigned>(__popc(mask));
#else
  return static_cast<unsigned>(__builtin_popcount(mask));
#endif
}

inline CUFERRY_HOST_DEVICE bool has_lane(std::uint32_t mask, unsigned lane) {
  return (mask >> lane & 1U) != 0;
}

/// The place of `lane` in a list that has an entry for each lane of `mask`.
inline CUFERRY_HOST_DEVICE unsigned rank_in(std::uint32_t mask, unsigned lane) {
  return count_bits(mask & ((1U << lane) - 1));
}

/// Copies `bytes`, which is at most a tile, between ranges of any alignment. It syncs before and
/// after.
template <class Lanes>
CUFERRY_HOST_DEVICE void copy_tile(std::byte* to, const std::byte* from, unsigned bytes) {
  constexpr unsigned words_per_lane = tile_bytes / word_bytes / row_size;
  const bool is_aligned = (address_of(to) | address_of(from)) % word_bytes == 0;
  const unsigned in_words = is_aligned ? bytes - bytes % word_bytes : 0;
  Lanes::sync();
  Lanes::each([&](unsigned lane) {
    // All of a lane's loads are in flight before its first store.
    word held[words_per_lane] = {};  // NOLINT(modernize-avoid-c-arrays)
    CUFERRY_UNROLL
    for (unsigned i = 0; i < words_per_lane; ++i) {
      const unsigned at = (i * row_size + lane) * word_bytes;
      if (at < in_words) held[i] = read<word>(from + at);
    }
    CUFERRY_UNROLL
    for (unsigned i = 0; i < words_per_lane; ++i) {
      const unsigned at = (i * row_size + lane) * word_bytes;
      if (at < in_words) write(to + at, held[i]);
    }
    CUFERRY_NO_UNROLL
    for (unsigned at = in_words + lane; at < bytes; at += row_size) to[at] = from[at];
  });
  Lanes::sync();
}

}  // namespace tiles
CUFERRY_DETAIL_END
