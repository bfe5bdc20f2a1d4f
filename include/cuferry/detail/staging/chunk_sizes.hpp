#pragma once

#include <cuferry/detail/common/arithmetic.hpp>
#include <cuferry/detail/common/copy_types.hpp>
#include <cuferry/detail/common/tuning.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>

CUFERRY_DETAIL_BEGIN

/// How one staged transfer is cut into chunks and slices, how many threads run the slices, and in
/// which cache those threads leave the lines that they write.
struct chunk_sizes {
  std::size_t min_chunk;
  std::size_t min_slice;
  std::size_t max_slice;
  tuning::ramp ramp;
  std::size_t threads;
  caching lines;
  std::size_t max_chunk = tuning::max_chunk;
  /// A further limit for a caller that waits anyway. Any other would wait sooner for room in the
  /// stream's queue.
  std::size_t max_awaited_chunk = SIZE_MAX;
  std::size_t max_ring = SIZE_MAX;
  std::size_t chunks_per_ring = tuning::chunks_per_ring;
};

/// The number of workers for a budget of `cpus`. One CPU is left to the calling thread, which
/// copies too while it waits, but there is always at least one worker.
inline int default_workers(int cpus) {
  return std::clamp(cpus, 2, static_cast<int>(tuning::max_threads)) - 1;
}

/// The threads and CPU features that a transfer's host stage can count on.
struct cpu_resources {
  std::size_t threads;
  bool can_demote;
  bool awake = false;    ///< The workers are spinning, so that even a small copy can use them all.
  bool repeats = false;  ///< The stage runs many times, so page faults in the first don't matter.

  /// How many threads are worth waking for as much work as copying `bytes`.
  [[nodiscard]] std::size_t threads_for(std::size_t bytes) const {
    const std::size_t each = awake ? tuning::low_latency_slice : tuning::bytes_per_thread;
    const std::size_t most = awake || bytes >= tuning::min_demoting_upload
                                 ? threads
                                 : std::min(threads, tuning::max_short_copy_threads);
    return std::clamp<std::size_t>(bytes / each, 1, most);
  }
};

/// Chooses the sizes, threads and caching for a plain copy. `untouched` says that the pages of a
/// download's destination have yet to be faulted in.
///
/// DMA slows to half its speed or less on lines of a slot that are in a core's own cache. Stores
/// that bypass the cache avoid that cheaply, but each byte of an upload then crosses the memory bus
/// three times. *Demoting* the lines to the shared cache avoids both costs, but slows each thread,
/// so it needs many threads.
inline chunk_sizes choose_chunk_sizes(direction way, std::size_t bytes, bool untouched,
                                      const cpu_resources& host) {
  using namespace tuning;
  const std::size_t threads = host.threads_for(bytes);
  const bool demotes = host.can_demote && threads >= min_demoting_threads;
  chunk_sizes sizes{min_chunk, host.awake ? low_latency_slice : min_slice,
                    max_slice, download_ramp,
                    threads,   caching::bypass};
  if (way == direction::upload) {
    sizes.ramp = upload_ramp;
    if (demotes && bytes >= min_demoting_upload) {
      sizes.lines = caching::demote;
    } else if (threads >= min_keeping_threads && bytes >= min_keeping_upload) {
      sizes.lines = caching::keep;
      sizes.max_ring = kept_ring;
    }
  } else if (untouched) {
    sizes.min_slice = std::clamp(floor_power_of_two(bytes / threads), min_slice, fault_slice);
    sizes.max_slice = sizes.min_slice;
    sizes.min_chunk = std::max(sizes.min_slice, min_chunk);
    sizes.max_awaited_chunk = max_fault_chunk;
    // Linux zeroes each page as it faults it in, so the destination's lines are in cache already.
    sizes.lines = caching::keep;
  } else if (demotes && bytes <= max_demoting_download) {
    sizes.lines = caching::bypass_demote_source;
  } else {
    sizes.threads = std::min(threads, max_drain_threads);
  }
  if (sizes.lines == caching::demote || sizes.lines == caching::bypass_demote_source) {
    sizes.max_ring = std::clamp(floor_power_of_two(bytes / passes_per_demoted_ring),
                                min_demoted_ring, max_demoted_ring);
    if (sizes.max_ring == max_demoted_ring) sizes.chunks_per_ring = max_demoted_ring / max_chunk;
  }
  return sizes;
}

/// Sets the number of threads for a host stage that does more than copy, and takes as long as a
/// plain copy of `effort` bytes would.
inline chunk_sizes with_effort(chunk_sizes sizes, std::size_t effort, const cpu_resources& host) {
  sizes.threads = host.threads_for(effort);
  return sizes;
}

/// The caching for the slice at `offset` of an upload of `bytes`. In the middle of a long upload
/// the workers are a whole ring ahead of the DMA. If the ring is large, the lines leave the cores'
/// caches unaided before the DMA reads them, so the workers can skip the cost of demoting.
inline caching upload_lines_at(caching planned, std::size_t offset, std::size_t bytes,
                               std::size_t ring_size) {
  const bool evicted = std::min({offset, bytes - offset, ring_size}) >= tuning::eviction_distance;
  return planned == caching::demote && evicted ? caching::keep : planned;
}

/// The size for a ring that would like `wanted` bytes. `free` counts the pool's unleased bytes and
/// those that the ring holds already. A ring gets only a part of those, so that some are left for
/// other streams.
inline std::size_t ring_bytes(std::size_t wanted, std::size_t free, std::size_t stream_limit) {
  using namespace tuning;
  const std::size_t most = std::max(min_ring, std::min(stream_limit, free / ring_share));
  // Whole powers of two keep the pool from fragmenting, and chunks aligned as the ring wraps.
  const std::size_t step = std::min(floor_power_of_two(most), fault_slice);
  const std::size_t enough = 2 * floor_power_of_two(std::clamp(wanted, min_ring, most) - 1);
  return std::min(enough, round_down(most, step));
}

CUFERRY_DETAIL_END
