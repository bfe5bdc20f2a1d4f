#pragma once

// The copy kernel's layout and per-thread work. A host compiler builds it too, for tests.

#include <cuferry/detail/common/arithmetic.hpp>
#include <cuferry/detail/common/copy_types.hpp>
#include <cuferry/detail/kernels/launch_grid.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>

CUFERRY_DETAIL_BEGIN

struct alignas(16) wide_word {
  std::uint64_t low;
  std::uint64_t high;
};

/// The copy kernel's arguments. It copies `head` single bytes, then `words` aligned words of the
/// destination, and then single bytes again.
struct kernel_copy {
  std::byte* dst;
  const std::byte* src;
  std::size_t bytes;
  std::size_t head;
  std::size_t words;
  unsigned shift;  ///< How far past an aligned word of the source each word's bytes start.
  launch_grid grid;
};

/// A warp copies a *tile* at a time: this many rows of one word for each lane.
inline constexpr std::size_t tile_rows = 8;

/// Splits a copy into single bytes and words. The words start on a `link_line` boundary of the
/// host's memory, so that each warp asks the link for whole lines.
inline kernel_copy lay_out_kernel_copy(const byte_copy& copy, direction way, unsigned max_blocks) {
  constexpr std::size_t word = sizeof(wide_word);
  const std::size_t shift = (address_of(copy.src) - address_of(copy.dst)) % word;
  const std::uintptr_t host = address_of(way == direction::upload ? copy.src : copy.dst);
  std::size_t head = round_up(host, link_line) - host;
  if (way == direction::upload) {
    head += shift;
  } else if (head < shift) {
    head += link_line;  // The first source word would start before the source does.
  }
  head = std::min(head, copy.bytes);
  // A shifted word reads to the end of the source word after its own.
  const std::size_t overhang = shift != 0 ? word - shift : 0;
  const std::size_t words = (std::max(copy.bytes - head, overhang) - overhang) / word;
  return {copy.dst,
          copy.src,
          copy.bytes,
          head,
          words,
          static_cast<unsigned>(shift),
          grid_for(words, max_block_threads, max_blocks)};
}

/// The word that starts `shift` bytes into `first`, and continues in `second`.
inline CUFERRY_HOST_DEVICE wide_word join(wide_word first, wide_word second, unsigned shift) {
  const bool far = shift >= 8;
  const std::uint64_t a = far ? first.high : first.low;
  const std::uint64_t b = far ? second.low : first.high;
  const std::uint64_t c = far ? second.high : second.low;
  // The left shift takes two steps, because one shift by 64 would be undefined when `bits` is zero.
  const unsigned bits = shift % 8 * 8;
  return {a >> bits | b << 1 << (63 - bits), b >> bits | c << 1 << (63 - bits)};
}

/// The word at `address`, which the next lane of the warp holds as `held`. Loading it again would
/// ask the link for a fifth line with every four.
inline CUFERRY_HOST_DEVICE wide_word from_next_lane([[maybe_unused]] const wide_word* address,
                                                    [[maybe_unused]] wide_word held,
                                                    [[maybe_unused]] unsigned lane) {
#ifdef __CUDA_ARCH__
  const auto next = static_cast<int>(lane + 1);
  return {__shfl_sync(~0U, held.low, next), __shfl_sync(~0U, held.high, next)};
#else
  return *address;
#endif
}

/// One lane's share of a tile. All its loads are in flight at once, to cover the link's latency.
template <bool Shifted>
CUFERRY_HOST_DEVICE void copy_tile(wide_word* to, const wide_word* from, unsigned shift,
                                   unsigned lane) {
  wide_word rows[tile_rows + 1]{};  // NOLINT(modernize-avoid-c-arrays)
  for (std::size_t row = 0; row < tile_rows; ++row) rows[row] = from[row * warp_size + lane];
  if (Shifted && lane == 0) rows[tile_rows] = from[tile_rows * warp_size];
  for (std::size_t row = 0; row < tile_rows; ++row) {
    const std::size_t at = row * warp_size + lane;
    if constexpr (Shifted) {
      // The last lane's neighbour is the first lane, a row further on.
      const wide_word held = lane == 0 ? rows[row + 1] : rows[row];
      to[at] = join(rows[row], from_next_lane(from + at + 1, held, lane), shift);
    } else {
      to[at] = rows[row];
    }
  }
}

/// The share of thread `index`, counted across all blocks.
template <bool Shifted>
CUFERRY_HOST_DEVICE void copy_as_thread(const kernel_copy& copy, std::size_t index) {
  const std::size_t stride = copy.grid.size();
  if (copy.words != 0) {
    auto* const to = reinterpret_cast<wide_word*>(copy.dst + copy.head);
    const auto* const from = reinterpret_cast<const wide_word*>(copy.src + copy.head - copy.shift);
    constexpr std::size_t tile = tile_rows * warp_size;
    const std::size_t tiled = copy.words - copy.words % tile;
    for (std::size_t at = index / warp_size * tile; at < tiled; at += stride * tile_rows) {
      copy_tile<Shifted>(to + at, from + at, copy.shift, static_cast<unsigned>(index % warp_size));
    }
    for (std::size_t at = tiled + index; at < copy.words; at += stride) {
      to[at] = Shifted ? join(from[at], from[at + 1], copy.shift) : from[at];
    }
  }
  const std::size_t in_words = copy.words * sizeof(wide_word);
  for (std::size_t single = index; single < copy.bytes - in_words; single += stride) {
    const std::size_t at = single < copy.head ? single : single + in_words;
    copy.dst[at] = copy.src[at];
  }
}

/// Calls `use` with a value of the type that has `bytes`, which is a power of two up to 16.
template <class Use>
CUFERRY_HOST_DEVICE void with_unit_of(std::size_t bytes, const Use& use) {
  switch (bytes) {
    case 1:
      use(std::uint8_t{});
      break;
    case 2:
      use(std::uint16_t{});
      break;
    case 4:
      use(std::uint32_t{});
      break;
    case 8:
      use(std::uint64_t{});
      break;
    default:
      use(wide_word{});
      break;
  }
}

CUFERRY_DETAIL_END
