#pragma once

// The kernels that compress and restore one *window* of a range, with a warp for each tile.
//
// A compressed window is a directory with a 32-bit entry for each tile, and then the tiles, in the
// order in which their warps claimed room. An entry holds its tile's offset and size in words.

#include <cuferry/detail/common/copy_types.hpp>
#include <cuferry/detail/kernels/launch_grid.hpp>
#include <cuferry/detail/tiles/decoder.hpp>
#include <cuferry/detail/tiles/encoder.hpp>

#include <cstddef>
#include <cstdint>

CUFERRY_DETAIL_BEGIN
namespace tiles {

/// As many encoders as fit in the shared memory that every GPU gives a block.
inline constexpr unsigned warps_per_block = 8;
inline constexpr unsigned block_threads = warps_per_block * row_size;

inline constexpr unsigned entry_bytes = sizeof(std::uint32_t);
inline constexpr unsigned entry_size_bits = 9;

constexpr CUFERRY_HOST_DEVICE unsigned tiles_in(unsigned plain_bytes) {
  return (plain_bytes + tile_bytes - 1) / tile_bytes;
}

/// The plain size of one of a window's tiles.
constexpr CUFERRY_HOST_DEVICE unsigned bytes_in_tile(unsigned plain_bytes, unsigned tile) {
  const unsigned left = plain_bytes - tile * tile_bytes;
  return left < tile_bytes ? left : tile_bytes;
}

constexpr CUFERRY_HOST_DEVICE unsigned directory_bytes(unsigned plain_bytes) {
  return padded(tiles_in(plain_bytes) * entry_bytes, word_bytes);
}

/// The size of a compressed window whose tiles take `claimed` bytes.
constexpr CUFERRY_HOST_DEVICE unsigned window_bytes(unsigned plain_bytes, unsigned claimed) {
  return padded(directory_bytes(plain_bytes) + claimed, link_line);
}

/// What only the GPU knows about a window until its store has run.
struct alignas(word) window_record {
  std::uint64_t excess_start;  ///< See `stored_window`.
  std::uint32_t claimed;       ///< The bytes of all its tiles.
};

/// Where a compressed window lies in a buffer's pinned memory, as a kernel sees that. The memory is
/// a list of blocks, and a *position* counts through them as if they lay end to end.
///
/// The window's first `reserved` bytes are at `start`, which the host chose before the window's
/// size was known. The rest is its *excess*, and lies where its record says.
struct stored_window {
  static constexpr std::size_t max_blocks = 32;

  [[nodiscard]] CUFERRY_HOST_DEVICE std::byte* at(unsigned offset,
                                                  std::uint64_t excess_start) const {
    const std::uint64_t position =
        offset < reserved ? start + offset : excess_start + (offset - reserved);
    return blocks[position >> block_shift] + (position & ((std::uint64_t{1} << block_shift) - 1));
  }

  std::byte* blocks[max_blocks];  // NOLINT(modernize-avoid-c-arrays)
  unsigned block_shift;           ///< The logarithm of a block's size.
  unsigned reserved;
  std::uint64_t start;
  window_record* record;  ///< In pinned memory.
};

}  // namespace tiles

/// Compresses a window into device scratch.
struct kernel_encode {
  launch_grid grid;
  tiles::element_format format;
  const std::byte* plain;
  unsigned plain_bytes;
  std::byte* coded;
  tiles::window_record* state;  ///< In scratch. Its `claimed` must start at zero.
};

/// Restores a window.
struct kernel_decode {
  launch_grid grid;
  tiles::element_format format;
  std::byte* plain;
  unsigned plain_bytes;
  const std::byte* coded;  ///< In scratch. If it is null, the kernel reads `stored` instead.
  tiles::stored_window stored;
};

/// Moves a window's excess between scratch and pinned memory. A download also writes the window's
/// record, and prepares the states of the next two windows.
struct kernel_excess {
  /// A transfer's windows use this many states in turn.
  static constexpr unsigned state_count = 4;

  launch_grid grid;
  direction way;
  unsigned plain_bytes;
  unsigned turn;  ///< Which state is this window's.
  std::byte* coded;
  tiles::window_record* states;  ///< In scratch.
  tiles::stored_window stored;
};

template <class Lanes>
CUFERRY_HOST_DEVICE void encode_as_warp(const kernel_encode& work, unsigned warp,
                                        tiles::encoder_workspace& space) {
  using namespace tiles;
  const unsigned warps = work.grid.blocks * warps_per_block;
  for (unsigned tile = warp; tile < tiles_in(work.plain_bytes); tile += warps) {
    const std::byte* const plain = work.plain + std::size_t{tile} * tile_bytes;
    const unsigned plain_bytes = bytes_in_tile(work.plain_bytes, tile);
    encoder<Lanes> coder(work.format, space);
    const unsigned planned = plain_bytes == tile_bytes ? coder.plan(plain) : tile_bytes;
    const bool shrinks = planned < tile_bytes;
    const unsigned bytes = shrinks ? planned : padded(plain_bytes, word_bytes);
    // Only the first lane claims room, and the sum tells the others where that is.
    const unsigned offset = Lanes::sum([&](unsigned lane) {
      if (lane != 0) return 0U;
      const unsigned place =
          directory_bytes(work.plain_bytes) + Lanes::fetch_add(work.state->claimed, bytes);
      write<std::uint32_t>(work.coded + std::size_t{tile} * entry_bytes,
                           place / word_bytes << entry_size_bits | bytes / word_bytes);
      return place;
    });
    if (shrinks) {
      coder.emit(work.coded + offset);
    } else {
      copy_tile<Lanes>(work.coded + offset, plain, plain_bytes);
    }
  }
}

/// `space` has room for a tile, and is aligned for a word.
template <class Lanes>
CUFERRY_HOST_DEVICE void decode_as_warp(const kernel_decode& work, unsigned warp,
                                        std::byte* space) {
  using namespace tiles;
  const bool in_scratch = work.coded != nullptr;
  const std::uint64_t excess_start = in_scratch ? 0 : work.stored.record->excess_start;
  const unsigned warps = work.grid.blocks * warps_per_block;
  for (unsigned tile = warp; tile < tiles_in(work.plain_bytes); tile += warps) {
    const unsigned place = tile * entry_bytes;
    const auto entry =
        read<std::uint32_t>(in_scratch ? work.coded + place : work.stored.at(place, excess_start));
    const unsigned offset = (entry >> entry_size_bits) * word_bytes;
    const unsigned bytes = entry % (1U << entry_size_bits) * word_bytes;
    if (in_scratch) {
      copy_tile<Lanes>(space, work.coded + offset, bytes);
    } else {
      Lanes::sync();
      Lanes::each([&](unsigned lane) {
        CUFERRY_NO_UNROLL
        for (unsigned at = lane * word_bytes; at < bytes; at += row_size * word_bytes) {
          write(space + at, read<word>(work.stored.at(offset + at, excess_start)));
        }
      });
      Lanes::sync();
    }
    std::byte* const plain = work.plain + std::size_t{tile} * tile_bytes;
    const unsigned plain_bytes = bytes_in_tile(work.plain_bytes, tile);
    if (bytes < plain_bytes) {
      decode<Lanes>(plain, space, work.format);
    } else {
      copy_tile<Lanes>(plain, space, plain_bytes);
    }
  }
}

inline CUFERRY_HOST_DEVICE void move_excess_as_thread(const kernel_excess& work, unsigned thread) {
  using namespace tiles;
  const window_record own = work.states[work.turn];
  const unsigned bytes = window_bytes(work.plain_bytes, own.claimed);
  const unsigned reserved = work.stored.reserved;
  const bool download = work.way == direction::download;
  const unsigned step = work.grid.blocks * work.grid.threads * word_bytes;
  CUFERRY_NO_UNROLL
  for (unsigned at = reserved + thread * word_bytes; at < bytes; at += step) {
    std::byte* const pinned = work.stored.at(at, own.excess_start);
    write(download ? pinned : work.coded + at, read<word>(download ? work.coded + at : pinned));
  }
  if (!download || thread != 0) return;
  *work.stored.record = own;
  work.states[(work.turn + 1) % kernel_excess::state_count].excess_start =
      own.excess_start + (bytes > reserved ? bytes - reserved : 0);
  // The next window may already be claiming room, on the other stream. The one after it follows
  // this window on the same stream.
  work.states[(work.turn + 2) % kernel_excess::state_count].claimed = 0;
}

CUFERRY_DETAIL_END
