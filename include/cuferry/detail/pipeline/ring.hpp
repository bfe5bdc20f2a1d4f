#pragma once

#include <cuferry/detail/cuda/driver.hpp>
#include <cuferry/detail/pipeline/crew.hpp>
#include <cuferry/detail/plan/chunks.hpp>
#include <cuferry/detail/plan/pace.hpp>
#include <cuferry/memory/staging_pool.hpp>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <optional>
#include <vector>

CUFERRY_NAMESPACE_BEGIN
namespace detail {

inline std::size_t size_of(const std::vector<staging_pool::lease>& memory) {
  std::size_t bytes = 0;
  for (const auto& lease : memory) bytes += lease.size();
  return bytes;
}

/// Adds leases toward `wanted` bytes in all, within a fair share of the pool and `limit`.
inline void grow(std::vector<staging_pool::lease>& memory, staging_pool& pool, std::size_t wanted,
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

/// The staging memory and flags of one busy stream. The stream runs its jobs one after another, so
/// each has the whole ring to itself.
struct ring {
  ring(crew& workers, flags& shared, CUdeviceptr flags_alias)
      : jobs(workers.open_lane(shared)),
        stream_flag(flags_alias + offsetof(flags, stream)),
        host_flag(flags_alias + offsetof(flags, host)) {}

  /// Whether nothing that was enqueued or posted can still touch the memory or write a flag.
  [[nodiscard]] bool drained() const {
    return callers == 0 && !jobs.busy() && jobs.stream_reached(last_write);
  }

  /// Grows toward `wanted` bytes, and returns up to that much. Earlier jobs keep to their parts.
  std::vector<ring_part> reserve(staging_pool& pool, std::size_t wanted, std::size_t limit) {
    grow(memory, pool, wanted, limit);
    std::vector<ring_part> parts;
    parts.reserve(memory.size());
    std::size_t left = round_up(wanted, tuning::min_ring);
    for (auto lease = memory.begin(); lease != memory.end() && left > 0; ++lease) {
      parts.push_back({static_cast<std::byte*>(lease->data()), std::min(left, lease->size())});
      left -= parts.back().bytes;
    }
    return parts;
  }

  /// A small ring from the memory that is kept for urgent copies, which other jobs never get.
  std::vector<ring_part> reserve_urgent(staging_pool& pool) {
    if (!urgent_memory) urgent_memory = pool.try_acquire(tuning::min_ring);
    if (!urgent_memory) return {};
    return {{static_cast<std::byte*>(urgent_memory.data()), urgent_memory.size()}};
  }

  /// Returns what no job needs any more to its pool. Tells whether the ring is free.
  bool reclaim() {
    if (drained()) {
      memory.clear();
      stream_id.reset();
    }
    if (!stream_id || (callers == 0 && jobs.has_passed(last_urgent_step))) urgent_memory = {};
    return !stream_id;
  }

  lane& jobs;
  const CUdeviceptr stream_flag;
  const CUdeviceptr host_flag;

  std::optional<unsigned long long> stream_id;  ///< Empty while it is free. Guarded by the table.
  std::atomic<int> callers{0};                  ///< Those who hold `enqueuing` or are about to.

  /// Keeps two callers' chunks from interleaving in the stream. Held across CUDA calls, so workers
  /// never take it. It guards the rest, which the table may also use while there are no callers.
  std::mutex enqueuing;
  std::vector<staging_pool::lease> memory;
  staging_pool::lease urgent_memory;
  std::uint32_t last_urgent_step = initial_step;
  std::uint32_t next_step = initial_step + 1;
  std::uint32_t last_write = initial_step;  ///< The last step enqueued for the stream's flag.
};

}  // namespace detail
CUFERRY_NAMESPACE_END
