#pragma once

#include <cuferry/core/arithmetic.hpp>
#include <cuferry/core/copy_terms.hpp>
#include <cuferry/detail/plan/tuning.hpp>

#include <algorithm>
#include <cstddef>

CUFERRY_NAMESPACE_BEGIN
namespace detail {

/// How the host stage writes.
enum class stores {
  cached,
  streaming,
  faulting,  ///< Into pages that don't exist yet.
};

/// The sizes in which one transfer moves. Chunks and pieces end at multiples of their size.
struct pace {
  std::size_t min_chunk;
  std::size_t min_piece;
  std::size_t max_piece;
  tuning::ramp ramp;
  std::size_t threads;
  stores host_stores;
};

/// Leaves one CPU of the budget to the caller, which copies too while it waits.
inline int default_workers(int cpus) {
  return std::clamp(cpus, 2, static_cast<int>(tuning::max_threads)) - 1;
}

inline pace choose_pace(direction way, std::size_t bytes, bool untouched, std::size_t max_threads) {
  using namespace tuning;
  const std::size_t threads = std::clamp<std::size_t>(bytes / bytes_per_thread, 1, max_threads);
  if (way == direction::upload) {
    const stores kind = bytes <= max_streaming_upload ? stores::streaming : stores::cached;
    return {min_chunk, min_piece, max_piece, upload_ramp, threads, kind};
  }
  if (untouched) {
    const std::size_t piece =
        std::clamp(floor_power_of_two(bytes / threads), min_piece, fault_piece);
    return {std::max(piece, min_chunk), piece, piece, download_ramp, threads, stores::faulting};
  }
  const stores kind = bytes >= min_streaming_download ? stores::streaming : stores::cached;
  return {min_chunk, min_piece, max_piece, download_ramp, threads, kind};
}

/// The size for a ring that would like `wanted` bytes, when `free` are its own or nobody's.
inline std::size_t ring_bytes(std::size_t wanted, std::size_t free, std::size_t stream_limit) {
  using namespace tuning;
  const std::size_t most = std::max(min_ring, std::min(stream_limit, free / ring_share));
  // Whole powers of two keep the pool from fragmenting, and chunks aligned as the ring wraps.
  const std::size_t step = std::min(floor_power_of_two(most), fault_piece);
  const std::size_t enough = 2 * floor_power_of_two(std::clamp(wanted, min_ring, most) - 1);
  return std::min(enough, round_down(most, step));
}

}  // namespace detail
CUFERRY_NAMESPACE_END
