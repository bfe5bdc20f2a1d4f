#pragma once

#include <cuferry/config.hpp>
#include <cuferry/detail/cuda/gate.hpp>
#include <cuferry/detail/cuda/stream.hpp>
#include <cuferry/detail/pinned/lease_pool.hpp>
#include <cuferry/detail/pinned/region.hpp>
#include <cuferry/detail/staging/engine_queues.hpp>
#include <cuferry/detail/staging/ring.hpp>
#include <cuferry/statistics.hpp>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <exception>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

CUFERRY_DETAIL_BEGIN

struct leave_ring {
  void operator()(ring* left) const {
    left->enqueuing.unlock();
    --left->callers;
  }
};

/// A caller's sole right to enqueue on a ring, with the memory that its job may use. If the caller
/// got no ring, `refusal` says why.
struct ring_access {
  fallback refusal = fallback::none;
  std::unique_ptr<ring, leave_ring> held{};
  std::vector<ring_part> parts{};
};

/// Gives each busy stream of an engine a ring of its own, and owns the staging memory behind the
/// rings. It pins no memory until some is first wanted. Any calling thread may use it, with the
/// engine's context current; workers never do.
class ring_table {
 public:
  CUFERRY_COLD ring_table(const context& owner, int device, const config& settings,
                          worker_team& workers, std::function<void()> on_cut)
      : owner_(owner),
        stream_limit_(settings.stream_staging_bytes),
        workers_(workers),
        queues_(workers, std::move(on_cut)),
        urgent_pool_(urgent_bytes(settings), urgent_bytes(settings), owner, device),
        pool_(settings.staging_bytes - flag_bytes - urgent_bytes(settings), tuning::staging_block,
              owner, device) {}

  /// Returns `fallback::none` if streams can wait at gates, and otherwise the reason why not. No
  /// device attribute tells whether they can, so the first caller tries an open gate on its stream.
  fallback can_gate(CUstream stream) {
    if (!try_pin_flags()) return fallback::pinning_refused;
    if (gate_support_ == support::unknown) {
      const CUresult status = enqueue_open_gate(stream);
      if (status != CUDA_ERROR_NOT_SUPPORTED) check(status, "enqueuing a gate");
      gate_support_ = status == CUDA_SUCCESS ? support::yes : support::no;
    }
    return gate_support_ == support::yes ? fallback::none : fallback::no_wait_values;
  }

  /// Enqueues a wait that is satisfied already. The flags must be pinned.
  CUresult enqueue_open_gate(CUstream stream) {
    gate satisfied;
    satisfied.wait(flags_alias_ + engine_queues::zero_offset, 0);
    return satisfied.enqueue(stream);
  }

  /// Locks the ring of `stream` for the caller, and reserves up to `wanted` bytes of it. This waits
  /// while another thread is enqueuing on the same ring.
  ring_access enter(CUstream stream, std::size_t wanted, bool urgent) {
    if (const fallback reason = can_gate(stream); reason != fallback::none) return {reason};
    if (!workers_.start()) return {fallback::no_threads};
    ring* const found = join(id_of(stream), urgent);
    if (found == nullptr) return {fallback::pool_exhausted};

    found->enqueuing.lock();
    ring_access access{fallback::none, {found, leave_ring{}}, {}};
    if (wanted == 0) return access;
    // A small urgent copy tries the urgent memory first, so that it need not wait while the shared
    // pool pins more. A larger one takes the urgent memory only as a last resort.
    if (urgent && wanted <= tuning::min_ring) access.parts = found->reserve_urgent(urgent_pool_);
    if (access.parts.empty()) access.parts = found->reserve(pool_, wanted, stream_limit_);
    if (access.parts.empty() && urgent) access.parts = found->reserve_urgent(urgent_pool_);
    if (access.parts.empty()) return {why_no_memory()};
    return access;
  }

  /// Takes a ring that serves no stream, for a graph to keep until `give_back_from_graph`. Returns
  /// null if none can be had.
  ring* take_for_graph(CUstream capturing) {
    if (can_gate(capturing) != fallback::none || !workers_.start()) return nullptr;
    if (graph_rings_ >= tuning::max_graph_rings) return nullptr;
    // The driver counts its streams' ids up from zero, and these count down.
    ring* const found = join(--last_graph_id_, false);
    if (found != nullptr) ++graph_rings_;
    return found;
  }

  /// Grows a graph's ring toward `wanted` bytes. Its memory never moves. The rings of all graphs
  /// share half of the staging memory, so later ones get less.
  void grow_for_graph(ring& kept, std::size_t wanted) {
    const std::size_t before = size_of(kept.memory);
    const std::size_t share = pool_.capacity() / 2;
    const std::size_t room = share - std::min(share, graph_bytes_ - before);
    try {
      grow(kept.memory, pool_, wanted, std::min(tuning::max_graph_ring, room / 2));
    } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the ring stays smaller
    }
    graph_bytes_ += size_of(kept.memory) - before;
  }

  /// Staging memory for one short copy of a graph, within the share of all graphs. It may be empty.
  lease_pool::lease lend_to_graph(std::size_t bytes) {
    if (graph_bytes_ + bytes > pool_.capacity() / 2) return {};
    lease_pool::lease lent = pool_.try_acquire(round_up(bytes, lease_pool::alignment));
    graph_bytes_ += lent.size();
    return lent;
  }

  void give_back_from_graph(lease_pool::lease lent) { graph_bytes_ -= lent.size(); }

  /// All of the ring's jobs must have been released. It makes no CUDA call.
  void give_back_from_graph(ring& kept) {
    graph_bytes_ -= size_of(kept.memory);
    kept.memory.clear();
    kept.jobs.start_over();
    kept.last = kept.last_urgent = {};
    --kept.callers;
    --graph_rings_;
  }

  [[nodiscard]] fallback why_no_memory() const {
    return pool_.refused() ? fallback::pinning_refused : fallback::pool_exhausted;
  }

  /// Leases as much memory as a stream's ring would get, for a transfer that needs no gates. The
  /// result is empty if no memory is available.
  std::vector<lease_pool::lease> lend(std::size_t wanted) {
    idle();
    std::vector<lease_pool::lease> memory;
    grow(memory, pool_, wanted, stream_limit_);
    return memory;
  }

  void prepare() {
    pin_flags();
    urgent_pool_.reserve();
    pool_.reserve();
    if (!workers_.start()) {
      fail(std::errc::resource_unavailable_try_again, "engine::prepare", "starting the workers");
    }
  }

  /// Gives the memory of drained rings back to the pools, and returns whether all rings are free.
  bool idle() {
    const std::scoped_lock lock(mutex_);
    return reclaim() == 0;
  }

  lease_pool& pool() { return pool_; }

  [[nodiscard]] std::size_t pinned_bytes() const {
    return (flags_alias_ != 0 ? flag_bytes : 0) + urgent_pool_.pinned() + pool_.pinned();
  }

 private:
  static constexpr std::size_t flag_bytes = engine_queues::flag_bytes;

  static std::size_t urgent_bytes(const config& settings) {
    return std::clamp(round_down(settings.staging_bytes / 16, tuning::min_ring), tuning::min_ring,
                      tuning::urgent_staging);
  }

  CUFERRY_COLD void pin_flags() {
    const std::scoped_lock lock(mutex_);
    if (!pinned_flags_) pinned_flags_.emplace(owner_, queues_.flag_memory(), flag_bytes);
    flags_alias_ = address_of(device_alias(queues_.flag_memory()));
  }

  bool try_pin_flags() {
    try {
      if (flags_alias_ == 0) pin_flags();
      return true;
    } catch (const std::exception&) {
      return false;
    }
  }

  /// Gives the memory of drained rings back to the pools, and returns how many rings are still
  /// busy. The `spared` ring keeps its memory and counts as busy. `mutex_` must be held.
  std::size_t reclaim(const ring* spared = nullptr) {
    std::size_t busy = 0;
    for (ring& each : rings_) busy += &each != spared && each.reclaim() ? 0U : 1U;
    return busy;
  }

  /// Finds the stream's ring or assigns it one, and adds the calling thread to the ring's
  /// `callers`. Returns null if other streams hold all the rings that this copy may take; the last
  /// few are kept for urgent copies.
  ring* join(unsigned long long stream_id, bool urgent) {
    const std::scoped_lock lock(mutex_);
    ring* own = find(stream_id);
    // The stream's own ring normally keeps its memory for the coming job. But urgent memory is
    // scarce, so a ring that holds some is reclaimed like any other, unless this copy is urgent too
    // or another caller is using the ring.
    const bool keeps = own != nullptr && (urgent || own->callers > 0 || !own->urgent_memory);
    const std::size_t busy = reclaim(keeps ? own : nullptr);
    if (own == nullptr || !own->stream_id) {
      if (busy >= tuning::max_rings - (urgent ? 0 : tuning::urgent_rings)) return nullptr;
      own = busy < rings_.size() ? find(std::nullopt) : add_ring();
      own->stream_id = stream_id;
    }
    ++own->callers;
    return own;
  }

  ring* find(std::optional<unsigned long long> stream_id) {
    const auto found = std::find_if(rings_.begin(), rings_.end(),
                                    [&](const ring& each) { return each.stream_id == stream_id; });
    return found != rings_.end() ? &*found : nullptr;
  }

  CUFERRY_COLD ring* add_ring() {
    return &rings_.emplace_back(queues_, flags_alias_ + rings_.size() * sizeof(flags));
  }

  enum class support { unknown, yes, no };

  const context owner_;
  const std::size_t stream_limit_;
  worker_team& workers_;
  engine_queues queues_;
  lease_pool urgent_pool_;
  lease_pool pool_;
  std::atomic<CUdeviceptr> flags_alias_{0};  // The flags' device address; zero until pinned.
  std::atomic<support> gate_support_{support::unknown};
  std::atomic<std::size_t> graph_rings_{0};
  std::atomic<std::size_t> graph_bytes_{0};
  std::atomic<unsigned long long> last_graph_id_{0};

  // Guards the members below and each ring's `stream_id`. It is held across CUDA calls, so workers
  // never take it.
  std::mutex mutex_;
  std::optional<pinned_range> pinned_flags_;
  std::list<ring> rings_;
};

CUFERRY_DETAIL_END
