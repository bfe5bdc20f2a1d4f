#pragma once

#include <cuferry/detail/cuda/event_pool.hpp>
#include <cuferry/detail/pinned/lease_pool.hpp>
#include <cuferry/detail/staging/chunk_plan.hpp>
#include <cuferry/detail/staging/chunk_sizes.hpp>
#include <cuferry/detail/staging/engine_queues.hpp>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

CUFERRY_DETAIL_BEGIN

inline std::size_t size_of(const std::vector<lease_pool::lease>& memory) {
  std::size_t bytes = 0;
  for (const auto& lease : memory) bytes += lease.size();
  return bytes;
}

/// Adds leases toward `wanted` bytes in all, within a fair share of the pool and `limit`.
inline void grow(std::vector<lease_pool::lease>& memory, lease_pool& pool, std::size_t wanted,
                 std::size_t limit) {
  std::size_t held = size_of(memory);
  const std::size_t target = ring_bytes(wanted, pool.capacity() - pool.leased() + held, limit);
  for (std::size_t most = floor_power_of_two(pool.max_lease());
       held < target && most >= tuning::min_ring;) {
    const std::size_t bytes = std::min(most, target - held);
    if (auto lease = pool.try_acquire(bytes)) {
      memory.push_back(std::move(lease));
      held += bytes;
    } else {
      most = floor_power_of_two(bytes - 1);
    }
  }
}

/// Where a job ends, for the workers and for the stream.
struct job_end {
  std::uint32_t step = initial_step;
  shared_event event{};  ///< Recorded behind all that was enqueued for the job.
  /// The stream doesn't wait for the workers to drain its last slots, because the caller does.
  bool leaves_stream_early = false;
};

/// The staging memory and flags of one busy stream. The stream runs its jobs one after another, so
/// each has the whole ring to itself.
struct ring {
  ring(engine_queues& queues, CUdeviceptr flags_alias)
      : jobs(queues.open()),
        stream_flag(flags_alias + offsetof(flags, stream)),
        host_flag(flags_alias + offsetof(flags, host)) {}

  /// Whether nothing of that job or an earlier one can still touch the memory or write a flag.
  [[nodiscard]] bool has_passed(const job_end& end) const {
    return jobs.host_steps_until(end.step) == 0 && (!end.event || is_over(end.event.get()));
  }

  [[nodiscard]] bool drained() const { return !jobs.busy() && has_passed(last); }

  /// Grows toward `wanted` bytes, and returns up to that much. Earlier jobs keep to their parts.
  std::vector<ring_part> reserve(lease_pool& pool, std::size_t wanted, std::size_t limit) {
    // A small first part would cut a long copy into odd chunks.
    const bool outgrown =
        !memory.empty() && memory.front().size() < std::min(wanted, pool.max_lease());
    if (outgrown && drained()) memory.clear();
    grow(memory, pool, wanted, limit);
    std::vector<ring_part> parts;
    parts.reserve(memory.size());
    std::size_t left = round_up(wanted, tuning::min_ring);
    for (auto lease = memory.begin(); lease != memory.end() && left > 0; ++lease) {
      parts.push_back({lease->data(), std::min(left, lease->size())});
      left -= parts.back().bytes;
    }
    return parts;
  }

  /// A small ring from the memory that is kept for urgent copies, which other jobs never get.
  std::vector<ring_part> reserve_urgent(lease_pool& pool) {
    if (!urgent_memory) urgent_memory = pool.try_acquire(tuning::min_ring);
    if (!urgent_memory) return {};
    return {{urgent_memory.data(), urgent_memory.size()}};
  }

  /// Returns what no job needs any more to its pool. Tells whether the ring is free.
  bool reclaim() {
    if (!stream_id || callers > 0) return !stream_id;
    if (drained()) {
      memory.clear();
      stream_id.reset();
    }
    if (urgent_memory && (!stream_id || has_passed(last_urgent))) urgent_memory = {};
    return !stream_id;
  }

  job_queue& jobs;
  const CUdeviceptr stream_flag;
  const CUdeviceptr host_flag;

  std::optional<unsigned long long> stream_id;  ///< Empty while it is free. Guarded by the table.
  std::atomic<int> callers{0};                  ///< Those who hold `enqueuing` or are about to.

  /// Keeps two callers' chunks from interleaving in the stream. Held across CUDA calls, so workers
  /// never take it. It guards the rest, which the table may also use while there are no callers.
  std::mutex enqueuing;
  std::vector<lease_pool::lease> memory;
  lease_pool::lease urgent_memory;
  job_end last;
  job_end last_urgent;
};

CUFERRY_DETAIL_END
