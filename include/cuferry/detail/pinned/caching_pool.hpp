#pragma once

#include <cuferry/detail/common/arithmetic.hpp>
#include <cuferry/detail/os/pages.hpp>
#include <cuferry/detail/os/process.hpp>
#include <cuferry/detail/pinned/deferred_frees.hpp>
#include <cuferry/detail/pinned/heap.hpp>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <mutex>
#include <utility>

CUFERRY_DETAIL_BEGIN

/// Allocates pinned memory, and keeps what is freed for the next allocation. It implements
/// `pinned_pool`, whose comments give the contract. Any thread may call it.
class caching_pool {
 public:
  static constexpr std::size_t default_alignment = 256;

  caching_pool(std::size_t capacity, int device)
      : heap_(capacity, device, {},
              [this](auto block, const auto& visit) { visit_in_use(block, visit); }),
        pending_(heap_) {}

  /// If `stream` is not null, the result may be memory that earlier work on that stream still uses.
  void* allocate(const char* call, std::size_t bytes, std::size_t alignment, CUstream stream) {
    process::refuse_forked_child();
    if (alignment != floor_power_of_two(alignment)) {
      reject(call, text("the alignment, %zu, is no power of two", alignment));
    }
    if (bytes == 0) return nullptr;
    const std::size_t step = bytes < min_large ? default_alignment : page_size();
    const std::size_t slack = alignment > step ? alignment - step : 0;
    const std::size_t most = std::min<std::size_t>(capacity(), PTRDIFF_MAX);
    if (bytes > most || slack > most - bytes) fail_as_full(call, bytes);
    const std::size_t size = round_up(bytes + slack, step);
    if (size > capacity()) fail_as_full(call, bytes);

    heap_.survive_reset();
    const auto home = context::current().value_or(context{});
    node taken = stream != nullptr ? pending_.reuse(stream, size) : node();
    if (!taken) {
      pool_range_list made{};
      taken = made.extract(made.emplace(
          0,
          pool_range{bytes < min_large ? pinned_heap::small : pinned_heap::large, nullptr, size}));
      if (!find_room(taken.mapped(), alignment)) fail_as_full(call, bytes);
    }
    taken.mapped().allocated_in = home;
    taken.key() = round_up(address_of(taken.mapped().data), alignment);
    const std::scoped_lock lock(lock_);
    peak_ = std::max(peak_.load(), allocated_ += taken.mapped().bytes);
    return pointer_to(in_use_.insert(std::move(taken))->first);
  }

  void free_now(const char* call, void* data) {
    if (auto freed = take_back(call, data)) {
      heap_.give_back(freed.mapped().size_class, freed.mapped().data);
    }
  }

  /// A null stream stands for all the work that has been enqueued, on any stream of any device.
  void free_after(const char* call, void* data, CUstream stream) {
    if (auto freed = take_back(call, data)) pending_.add(std::move(freed), stream);
  }

  std::size_t trim(std::size_t keep) {
    process::refuse_forked_child();
    pending_.settle(true);
    do {
      pending_.collect();
    } while (pinned() > keep && pending_.wait_for_one());
    return heap_.shrink(keep);
  }

  [[nodiscard]] std::size_t capacity() const { return heap_.capacity; }
  [[nodiscard]] std::size_t pinned() const { return heap_.pinned(); }
  [[nodiscard]] std::size_t allocated() const { return allocated_; }

 private:
  using node = pool_range_list::node_type;

  /// Allocations from this size on belong to the heap's large class.
  static constexpr std::size_t min_large = mib;
  /// The pool tries to pin no more than the larger of `min_bound` and `bound_over_peak` times the
  /// most that was ever allocated at once.
  static constexpr std::size_t min_bound = 512 * mib;
  static constexpr std::size_t bound_over_peak = 4;
  /// Once this many frees wait for the devices, the next allocation that needs room settles them.
  /// Each also takes a node of ordinary memory, and tiny frees would pile those up.
  static constexpr std::size_t max_waiting_frees = 65536;

  template <class Visit>
  void visit_in_use(address_range block, const Visit& visit) {
    const std::scoped_lock guard(lock_);
    for (auto each = in_use_.lower_bound(block.start);
         each != in_use_.end() && each->first < block.end; ++each) {
      visit({each->first, address_of(each->second.data) + each->second.bytes});
    }
  }

  /// The limits on the heap once `bytes` more are allocated. At most half of the limit is in blocks
  /// that allocations share, and every other block in use is at least half full. So live
  /// allocations alone never keep more than the limit pinned.
  [[nodiscard]] pinned_heap::limits bounds_with(std::size_t bytes) const {
    const std::size_t peak = std::max(peak_.load(), allocated() + bytes);
    const std::size_t most = std::max(bound_over_peak * peak, min_bound);
    return {most + pending_.kept_for_graphs(), most / 2};
  }

  /// Finds memory for `wanted`, sets `wanted.data`, and tells whether it could. To stay within
  /// `most`, it waits for pending frees, and then unpins free blocks.
  bool find_room_within(pool_range& wanted, pinned_heap::limits most) {
    const std::size_t block =
        wanted.size_class == pinned_heap::small ? std::max(wanted.bytes, huge_page) : wanted.bytes;
    const auto make_room = [&](std::size_t keep) {
      return pending_.wait_for_one() || pending_.settle(false) || heap_.shrink(keep) > 0;
    };
    // When this thread can make no more room, it tries once more, in case another thread just has.
    for (bool last_try = false;;) {
      pending_.collect();
      try {
        wanted.data = heap_.take_or_grow(wanted.size_class, wanted.bytes, block, most);
      } catch (const error&) {
        // The system may refuse to pin before the pool has reached its capacity. Pending frees and
        // free blocks can then still make room.
        if (make_room(0)) continue;
        throw;
      }
      if (wanted.data != nullptr || last_try) return wanted.data != nullptr;
      last_try = !make_room(std::min(capacity(), most.pinned) - wanted.bytes);
    }
  }

  bool find_room(pool_range& wanted, std::size_t alignment) {
    if (pending_.waiting_for_devices() >= max_waiting_frees) pending_.settle(false);
    const pinned_heap::limits bounds = bounds_with(wanted.bytes);
    if (wanted.size_class == pinned_heap::small && wanted.bytes >= page_size() &&
        !heap_.may_split(huge_page, bounds)) {
      // No more blocks may be shared, and the holes in the present ones may all be too small. If
      // so, the allocation moves to the large class, where it can get pages of its own.
      wanted.data = heap_.take(pinned_heap::small, wanted.bytes);
      if (wanted.data != nullptr) return true;
      wanted.size_class = pinned_heap::large;
      wanted.bytes = std::min(round_up(wanted.bytes, page_size()), capacity());
    }
    if (find_room_within(wanted, bounds) || find_room_within(wanted, pinned_heap::unlimited))
      return true;
    // As a last resort, try the blocks of the other size class. Only ranges of the large class
    // start on a page, so a large request that counts on such alignment can't move.
    if (wanted.size_class == pinned_heap::large && alignment > default_alignment) return false;
    wanted.size_class =
        wanted.size_class == pinned_heap::small ? pinned_heap::large : pinned_heap::small;
    wanted.bytes = round_up(wanted.bytes, page_size());
    wanted.data = heap_.take(wanted.size_class, wanted.bytes);
    return wanted.data != nullptr;
  }

  /// Removes the allocation at `data` from `in_use_`, and returns its node. The node is empty if
  /// `data` is null, and also in a forked child or at exit, where nothing is freed.
  node take_back(const char* call, void* data) {
    if (data == nullptr || !process::running()) return {};
    std::unique_lock lock(lock_);
    node freed = in_use_.extract(address_of(data));
    lock.unlock();
    if (!freed) reject(call, text("%p is not allocated from this pool", data));
    allocated_ -= freed.mapped().bytes;
    return freed;
  }

  [[noreturn]] void fail_as_full(const char* call, std::size_t bytes) const {
    const auto cause =
        text("no room for %zu bytes: %zu of the pool's %zu are allocated, and %zu pinned", bytes,
             allocated(), capacity(), pinned());
    fail(std::errc::not_enough_memory, call, cause.c_str());
  }

  std::atomic<std::size_t> allocated_{0};
  std::atomic<std::size_t> peak_{0};  // The most that `allocated_` has been.
  spin_lock lock_;                    // Guards `in_use_`.
  pool_range_list in_use_;            // By the address that the caller has.
  pinned_heap heap_;
  deferred_frees pending_;
};

CUFERRY_DETAIL_END
