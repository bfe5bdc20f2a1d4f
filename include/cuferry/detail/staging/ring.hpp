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

/// Adds leases to `memory` until it holds the size that `ring_bytes` allows for `wanted` and
/// `limit`. It may end up with less, or with nothing, if the pool is short of memory.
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

/// Tells when a job is over: the workers are done once their flag reaches `step`, and the stream is
/// done once `event` has passed.
struct job_end {
  std::uint32_t step = initial_step;
  shared_event event{};  ///< Recorded behind all that was enqueued for the job.
  /// Set for an ungated download. The caller waits for the last slots to be drained and the stream
  /// doesn't, so the stream can get to the next job while those slots are still in use.
  bool leaves_stream_early = false;
};

/// The staging memory and flags of one busy stream. The stream runs its jobs one after another, so
/// each job has the whole ring to itself. Threads that enqueue on the stream use the ring one at a
/// time, through a `ring_table`. Workers use only its job queue and the slots of its jobs.
struct ring {
  ring(engine_queues& queues, CUdeviceptr flags_alias)
      : jobs(queues.open()),
        stream_flag(flags_alias + offsetof(flags, stream)),
        host_flag(flags_alias + offsetof(flags, host)) {}

  /// Whether the job that ends at `end`, and every earlier one, can no longer touch the ring's
  /// memory or write a flag.
  [[nodiscard]] bool has_passed(const job_end& end) const {
    return jobs.host_steps_until(end.step) == 0 && (!end.event || is_over(end.event.get()));
  }

  [[nodiscard]] bool drained() const { return !jobs.busy() && has_passed(last); }

  /// Grows the ring toward `wanted` bytes, and returns the parts that the next job may use. Growing
  /// moves no memory, so jobs that are still running keep the parts that they were given.
  std::vector<ring_part> reserve(lease_pool& pool, std::size_t wanted, std::size_t limit) {
    // No chunk spans two parts, so a small first part would cut a long copy into odd chunks. Once
    // no job uses the memory, it is given back and leased again in larger parts.
    const bool outgrown =
        !memory.empty() && memory.front().size() < std::min(wanted, pool.max_lease());
    if (outgrown && drained()) memory.clear();
    grow(memory, pool, wanted, limit);
    return first_parts(wanted);
  }

  /// As much of the ring's memory as a job of `wanted` bytes can use.
  [[nodiscard]] std::vector<ring_part> first_parts(std::size_t wanted) const {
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

  /// Gives the memory that no job needs any more back to its pool, and returns whether the ring is
  /// now free for another stream. The table's mutex must be held.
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

  /// The stream that the ring serves; empty while the ring is free. Guarded by the table's mutex.
  std::optional<unsigned long long> stream_id;
  /// How many threads hold `enqueuing` or are about to take it. It rises only under the table's
  /// mutex, so a thread that holds that mutex and reads zero has the ring to itself.
  std::atomic<int> callers{0};

  /// Keeps two callers' chunks from interleaving in the stream, and guards the members below. The
  /// table may also use those members without it, under its own mutex, while `callers` is zero. It
  /// is held across CUDA calls, which can block until the workers open a gate, so workers never
  /// take it.
  std::mutex enqueuing;
  std::vector<lease_pool::lease> memory;
  lease_pool::lease urgent_memory;
  job_end last;         ///< The end of the job that was posted last.
  job_end last_urgent;  ///< The end of the last urgent job, which may use `urgent_memory`.
};

CUFERRY_DETAIL_END
