#pragma once

#include <cuferry/detail/common/arithmetic.hpp>
#include <cuferry/detail/common/tuning.hpp>
#include <cuferry/detail/staging/chunk_sizes.hpp>

#include <algorithm>
#include <cstddef>
#include <vector>

CUFERRY_DETAIL_BEGIN

/// A contiguous part of a ring.
struct ring_part {
  std::byte* data;
  std::size_t bytes;
};

inline std::size_t size_of(const std::vector<ring_part>& ring) {
  std::size_t bytes = 0;
  for (const ring_part& part : ring) bytes += part.bytes;
  return bytes;
}

/// A part of a staged transfer that the device moves in one go, by DMA or by kernel.
struct chunk {
  std::size_t offset;  ///< Where the chunk starts in the transfer.
  std::size_t bytes;
  std::byte* slot;    ///< The chunk's place in the ring.
  std::size_t slice;  ///< The most bytes of the chunk that one thread takes at a time.
  std::size_t phase;  ///< How far past a multiple of `slice` the chunk starts.
  std::size_t after;  ///< The slot is free once this many chunks have passed through the ring.
};

/// Cuts a transfer into chunks, and lays them end to end around the ring.
///
/// The first chunk starts `lead` bytes into the ring, and the others at round positions, so that a
/// buffer which starts `lead` bytes past a round address is cut at round addresses.
inline std::vector<chunk> plan_chunks(std::size_t bytes, std::size_t lead, const chunk_sizes& sizes,
                                      const std::vector<ring_part>& ring) {
  const std::size_t capacity = size_of(ring);
  // Where slots are reused, the ring must hold several chunks, so that the workers can be in one
  // while the DMA is in another. A transfer that fits the ring reuses no slot, so its chunks may be
  // as large as the ring.
  const std::size_t share = lead + bytes <= capacity ? 1 : sizes.chunks_per_ring;
  const std::size_t largest = std::min(sizes.max_chunk, floor_power_of_two(capacity / share));
  const std::size_t smallest = std::min(sizes.min_chunk, largest);

  std::vector<chunk> chunks;
  std::size_t part = 0;
  std::size_t in_part = lead;
  std::size_t after = 0;
  for (std::size_t offset = 0; offset < bytes;) {
    while (in_part >= ring[part].bytes) {
      in_part -= ring[part].bytes;
      part = (part + 1) % ring.size();
    }
    const std::size_t left = bytes - offset;
    const std::size_t ramped = std::min(offset * sizes.ramp.rise, left * sizes.ramp.fall) / 100;
    const std::size_t position = lead + offset;
    std::size_t size = std::clamp(ramped, smallest, largest);
    size = round_down(position + size, smallest) - position;
    // A sliver at the end is not worth a chunk of its own.
    if (left < size + smallest / 2) size = left;
    size = std::min(size, ring[part].bytes - in_part);

    // Count the earlier chunks that must leave the ring before this one has room.
    while (after < chunks.size() && chunks[after].offset + capacity < offset + size) ++after;
    const std::size_t slice =
        std::clamp(floor_power_of_two(size / sizes.threads), sizes.min_slice, sizes.max_slice);
    chunks.push_back({offset, size, ring[part].data + in_part, slice, position % slice, after});
    offset += size;
    in_part += size;
  }
  return chunks;
}

CUFERRY_DETAIL_END
