#pragma once

#include <cuferry/config.hpp>
#include <cuferry/detail/common/arithmetic.hpp>
#include <cuferry/detail/front/stream_argument.hpp>
#include <cuferry/detail/machine/memory_budget.hpp>
#include <cuferry/detail/os/pages.hpp>
#include <cuferry/detail/os/process.hpp>
#include <cuferry/detail/pinned/deferred_frees.hpp>
#include <cuferry/detail/pinned/heap.hpp>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <memory>
#include <mutex>
#include <utility>

CUFERRY_NAMESPACE_BEGIN
namespace detail {
struct pinned_source;
}  // namespace detail

/// Allocates pinned memory, and keeps what is freed for the next allocation. Thread-safe; copies
/// share one pool, whose memory goes with the last of them.
///
/// Sizes round up to 256 bytes, or from 1 MiB to a page. A free never waits for the device. A
/// pool holds at most four times the most that was ever allocated from it at once, or 512 MiB if
/// that is more. A forked child gets a copy of what is allocated.
class pinned_pool {
 public:
  static constexpr std::size_t default_alignment = 256;

  /// Pins nothing and makes no CUDA call yet. It never pins more than `capacity`. The memory lies
  /// on the NUMA node of `device`, and is pinned for every device.
  explicit pinned_pool(std::size_t capacity, int device = current_device)
      : state_(detail::make_live<state>("pinned_pool", capacity, device)) {}

  pinned_pool(const pinned_pool&) = default;
  pinned_pool& operator=(const pinned_pool&) = default;

  /// Memory that nothing else uses. Null for zero bytes.
  ///
  /// It waits only when the pool holds as much as it may, or the system refuses to pin more: for
  /// the frees that are pending, and then for the device, to unpin cached blocks that don't fit.
  /// @throws error with `std::errc::not_enough_memory` if there is no room even then, and if the
  ///         alignment is no power of two, there is no such device, or the system refuses to pin.
  [[nodiscard]] void* allocate(std::size_t bytes, std::size_t alignment = default_alignment) const {
    return lend("pinned_pool::allocate", bytes, alignment, nullptr);
  }

  /// The same for use in the order of `stream`, whose earlier work may still be using the memory.
  /// The host must not touch it before the stream has got here.
  [[nodiscard]] void* allocate_async(std::size_t bytes, detail::stream_argument stream) const {
    return lend("pinned_pool::allocate_async", bytes, default_alignment, stream.handle);
  }

  /// Frees memory that no GPU work uses any more. Null is a no-op.
  /// @throws error if `data` is not one of this pool's allocations.
  void deallocate(void* data) const {
    if (auto freed = take_back("pinned_pool::deallocate", data)) {
      state_->heap.give_back(freed.mapped().size_class, freed.mapped().data);
    }
  }

  /// Frees memory that earlier work on `stream` may still use. Nobody else gets it before then. If
  /// the stream is being captured, nobody does before a `trim`.
  void deallocate_async(void* data, detail::stream_argument stream) const {
    deallocate_after(data, stream.handle);
  }

  /// Unpins unused blocks until at most `keep` bytes are pinned, if it can. That waits for the
  /// device. Returns the bytes that it gave back to the system.
  std::size_t trim(std::size_t keep = 0) const {  // NOLINT(modernize-use-nodiscard)
    detail::process::refuse_forked_child();
    state_->pending.settle(true);
    do {
      state_->pending.collect();
    } while (pinned() > keep && state_->pending.wait_for_one());
    return state_->heap.shrink(keep);
  }

  /// At all times, `allocated() <= pinned() <= capacity()`.
  [[nodiscard]] std::size_t capacity() const { return state_->heap.capacity; }
  [[nodiscard]] std::size_t pinned() const { return state_->heap.pinned(); }
  [[nodiscard]] std::size_t allocated() const { return state_->allocated; }

  friend bool operator==(const pinned_pool& a, const pinned_pool& b) {
    return a.state_ == b.state_;
  }
  friend bool operator!=(const pinned_pool& a, const pinned_pool& b) { return !(a == b); }

 private:
  friend detail::pinned_source;

  using heap = detail::pinned_heap;
  using node = detail::pool_range_list::node_type;

  static constexpr std::size_t min_large = detail::mib;
  static constexpr std::size_t min_bound = 512 * detail::mib;
  static constexpr std::size_t bound_over_peak = 4;
  /// Each pending free takes ordinary memory too, which tiny ones would pile up.
  static constexpr std::size_t max_waiting_frees = 65536;

  struct state {
    state(std::size_t capacity, int device)
        : heap(capacity, device, {},
               [this](auto block, const auto& visit) { visit_in_use(block, visit); }),
          pending(heap) {}

    template <class Visit>
    void visit_in_use(detail::address_range block, const Visit& visit) {
      const std::scoped_lock guard(lock);
      for (auto each = in_use.lower_bound(block.start);
           each != in_use.end() && each->first < block.end; ++each) {
        visit({each->first, detail::address_of(each->second.data) + each->second.bytes});
      }
    }

    std::atomic<std::size_t> allocated{0};
    std::atomic<std::size_t> peak{0};  // Of `allocated`.
    detail::spin_lock lock;
    detail::pool_range_list in_use;  // By the address that the caller has.
    detail::pinned_heap heap;
    detail::deferred_frees pending;
  };

  /// A null stream stands for all the work that has been enqueued, on any stream of any device.
  void deallocate_after(void* data, CUstream stream) const {
    if (auto freed = take_back("pinned_pool::deallocate_async", data)) {
      state_->pending.add(std::move(freed), stream);
    }
  }

  void* lend(const char* call, std::size_t bytes, std::size_t alignment, CUstream stream) const {
    detail::process::refuse_forked_child();
    if (alignment != detail::floor_power_of_two(alignment)) {
      detail::reject(call, detail::text("the alignment, %zu, is no power of two", alignment));
    }
    if (bytes == 0) return nullptr;
    const std::size_t step = bytes < min_large ? default_alignment : detail::page_size();
    const std::size_t slack = alignment > step ? alignment - step : 0;
    const std::size_t most = std::min<std::size_t>(capacity(), PTRDIFF_MAX);
    if (bytes > most || slack > most - bytes) fail_as_full(call, bytes);
    const std::size_t size = detail::round_up(bytes + slack, step);
    if (size > capacity()) fail_as_full(call, bytes);

    return detail::with_errors_only(call, [&] {
      state_->heap.survive_reset();
      const auto home = detail::context::current().value_or(detail::context{});
      node taken = stream != nullptr ? state_->pending.reuse(stream, size) : node();
      if (!taken) {
        detail::pool_range_list made{};
        taken = made.extract(made.emplace(
            0, detail::pool_range{bytes < min_large ? heap::small : heap::large, nullptr, size}));
        if (!find_room(taken.mapped(), alignment)) fail_as_full(call, bytes);
      }
      taken.mapped().allocated_in = home;
      taken.key() = detail::round_up(detail::address_of(taken.mapped().data), alignment);
      const std::scoped_lock lock(state_->lock);
      state_->peak = std::max(state_->peak.load(), state_->allocated += taken.mapped().bytes);
      return detail::pointer_to(state_->in_use.insert(std::move(taken))->first);
    });
  }

  /// What the pool may hold once `bytes` more are allocated. At most half of it is in blocks that
  /// allocations share, and every other block in use is at least half full. So the allocations
  /// themselves never keep more than that pinned.
  [[nodiscard]] heap::limits bounds_with(std::size_t bytes) const {
    const std::size_t peak = std::max(state_->peak.load(), allocated() + bytes);
    const std::size_t most = std::max(bound_over_peak * peak, min_bound);
    return {most + state_->pending.kept_for_graphs(), most / 2};
  }

  /// Sets `wanted.data` unless the limits leave no room for it.
  bool find_room_within(detail::pool_range& wanted, heap::limits most) const {
    state& pool = *state_;
    const std::size_t block =
        wanted.size_class == heap::small ? std::max(wanted.bytes, detail::huge_page) : wanted.bytes;
    const auto make_room = [&](std::size_t keep) {
      return pool.pending.wait_for_one() || pool.pending.settle(false) ||
             pool.heap.shrink(keep) > 0;
    };
    // The last try is for room that another thread has just made.
    for (bool last_try = false;;) {
      pool.pending.collect();
      try {
        wanted.data = pool.heap.take_or_grow(wanted.size_class, wanted.bytes, block, most);
      } catch (const error&) {
        // The system may pin less than the capacity.
        if (make_room(0)) continue;
        throw;
      }
      if (wanted.data != nullptr || last_try) return wanted.data != nullptr;
      last_try = !make_room(std::min(capacity(), most.pinned) - wanted.bytes);
    }
  }

  bool find_room(detail::pool_range& wanted, std::size_t alignment) const {
    state& pool = *state_;
    if (pool.pending.waiting_for_devices() >= max_waiting_frees) pool.pending.settle(false);
    const heap::limits bounds = bounds_with(wanted.bytes);
    if (wanted.size_class == heap::small && wanted.bytes >= detail::page_size() &&
        !pool.heap.may_split(detail::huge_page, bounds)) {
      // The shared blocks may be full of holes that are too small. If so, it gets its own pages.
      wanted.data = pool.heap.take(heap::small, wanted.bytes);
      if (wanted.data != nullptr) return true;
      wanted.size_class = heap::large;
      wanted.bytes = std::min(detail::round_up(wanted.bytes, detail::page_size()), capacity());
    }
    if (find_room_within(wanted, bounds) || find_room_within(wanted, heap::unlimited)) return true;
    // Better a block of the other kind than none. Only the large ones keep to whole pages.
    if (wanted.size_class == heap::large && alignment > default_alignment) return false;
    wanted.size_class = wanted.size_class == heap::small ? heap::large : heap::small;
    wanted.bytes = detail::round_up(wanted.bytes, detail::page_size());
    wanted.data = pool.heap.take(wanted.size_class, wanted.bytes);
    return wanted.data != nullptr;
  }

  /// Empty if there is nothing to do. After a fork or at exit, nothing is freed.
  node take_back(const char* call, void* data) const {
    if (data == nullptr || !detail::process::running()) return {};
    std::unique_lock lock(state_->lock);
    node freed = state_->in_use.extract(detail::address_of(data));
    lock.unlock();
    if (!freed) detail::reject(call, detail::text("%p is not allocated from this pool", data));
    state_->allocated -= freed.mapped().bytes;
    return freed;
  }

  [[noreturn]] void fail_as_full(const char* call, std::size_t bytes) const {
    const auto cause =
        detail::text("no room for %zu bytes: %zu of the pool's %zu are allocated, and %zu pinned",
                     bytes, allocated(), capacity(), pinned());
    detail::fail(std::errc::not_enough_memory, call, cause.c_str());
  }

  std::shared_ptr<state> state_;
};

/// The pool that allocators use unless they are given one. Its capacity is a quarter of the
/// machine's memory, or of the cgroup's limit, and a node's ranks together get at most half. Each
/// executable and shared library has its own.
[[nodiscard]] CUFERRY_PER_BINARY inline pinned_pool default_pinned_pool() {
  static const auto* const pool = detail::with_errors_only(
      "default_pinned_pool", [] { return new pinned_pool(detail::default_pool_capacity()); });
  return *pool;
}

CUFERRY_NAMESPACE_END
