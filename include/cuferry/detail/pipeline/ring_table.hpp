#pragma once

#include <cuferry/core/config.hpp>
#include <cuferry/core/statistics.hpp>
#include <cuferry/detail/cuda/gate.hpp>
#include <cuferry/detail/cuda/pinned_region.hpp>
#include <cuferry/detail/cuda/stream.hpp>
#include <cuferry/detail/pipeline/crew.hpp>
#include <cuferry/detail/pipeline/ring.hpp>
#include <cuferry/memory/staging_pool.hpp>

#include <atomic>
#include <cstddef>
#include <list>
#include <memory>
#include <mutex>
#include <new>
#include <variant>
#include <vector>

CUFERRY_NAMESPACE_BEGIN
namespace detail {

struct leave_ring {
  void operator()(ring* left) const {
    left->enqueuing.unlock();
    --left->callers;
  }
};

/// A caller's sole right to enqueue on a ring.
struct ring_turn {
  std::unique_ptr<ring, leave_ring> held;
  std::vector<ring_part> parts;
};

/// Gives each busy stream a ring of its own, and owns the memory and workers behind them. It takes
/// neither until a ring is first wanted. The engine's context must be current in every call.
class ring_table {
 public:
  ring_table(const context& owner, const config& settings, int workers)
      : stream_limit_(settings.stream_staging_bytes),
        flag_pool_(flag_bytes, flag_bytes, owner),
        pool_(settings.staging_bytes - flag_bytes, staging_pool::default_block_bytes, owner),
        crew_(workers) {}

  /// Takes a turn on the ring of `stream`, with up to `wanted` bytes, or tells why it can't.
  std::variant<ring_turn, fallback> enter(CUstream stream, std::size_t wanted) {
    if (!pin_flags()) return fallback::pinning_refused;
    if (!gates_work(stream)) return fallback::no_wait_values;
    if (!crew_.start()) return fallback::no_threads;
    ring* const found = join(id_of(stream));
    if (found == nullptr) return fallback::pool_exhausted;

    found->enqueuing.lock();
    ring_turn turn{{found, leave_ring{}}, {}};
    turn.parts = found->reserve(pool_, wanted, stream_limit_);
    if (!turn.parts.empty()) return turn;
    return pool_.refused() ? fallback::pinning_refused : fallback::pool_exhausted;
  }

  void prepare() {
    flag_pool_.reserve();
    pin_flags();
    pool_.reserve();
    crew_.start();
  }

  crew& workers() { return crew_; }

  [[nodiscard]] std::size_t pinned_bytes() const { return flag_pool_.pinned() + pool_.pinned(); }

 private:
  // Each ring's flags, then a word that stays zero.
  static constexpr std::size_t probe_offset = tuning::max_rings * sizeof(flags);
  static constexpr std::size_t flag_bytes = probe_offset + staging_pool::alignment;

  bool pin_flags() {
    if (flags_alias_ != 0) return true;
    const std::scoped_lock lock(mutex_);
    if (!flag_memory_) flag_memory_ = flag_pool_.try_acquire(flag_bytes);
    if (!flag_memory_) return false;
    flags_alias_ = device_alias(flag_memory_.data());
    return true;
  }

  /// No attribute tells whether wait-values work, so the first caller tries one.
  bool gates_work(CUstream stream) {
    if (gate_support_ == support::unknown) {
      gate satisfied;
      satisfied.wait(flags_alias_ + probe_offset, 0);
      const CUresult status = satisfied.enqueue(stream);
      if (status != CUDA_ERROR_NOT_SUPPORTED) check(status, "enqueuing a gate");
      gate_support_ = status == CUDA_SUCCESS ? support::yes : support::no;
    }
    return gate_support_ == support::yes;
  }

  /// Counts the caller in on its stream's ring. Null if other streams have all of them.
  ring* join(unsigned long long stream_id) {
    const std::scoped_lock lock(mutex_);
    ring* own = nullptr;
    ring* spare = nullptr;
    for (ring& each : rings_) {
      if (each.drained()) {
        each.memory.clear();
        if (spare == nullptr) spare = &each;
      } else if (each.stream_id == stream_id) {
        own = &each;
      }
    }
    if (own == nullptr) own = spare != nullptr ? spare : add_ring();
    if (own != nullptr) {
      own->stream_id = stream_id;
      ++own->callers;
    }
    return own;
  }

  ring* add_ring() {
    if (rings_.size() == tuning::max_rings) return nullptr;
    const std::size_t offset = rings_.size() * sizeof(flags);
    auto* const shared = new (static_cast<std::byte*>(flag_memory_.data()) + offset) flags;
    return &rings_.emplace_back(crew_, *shared, flags_alias_ + offset);
  }

  enum class support { unknown, yes, no };

  const std::size_t stream_limit_;
  staging_pool flag_pool_;
  staging_pool pool_;
  std::atomic<CUdeviceptr> flags_alias_{0};
  std::atomic<support> gate_support_{support::unknown};

  std::mutex mutex_;
  staging_pool::lease flag_memory_;
  std::list<ring> rings_;

  crew crew_;  // Last, so that the workers stop before their memory goes.
};

}  // namespace detail
CUFERRY_NAMESPACE_END
