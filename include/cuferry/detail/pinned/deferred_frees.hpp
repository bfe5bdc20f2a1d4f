#pragma once

#include <cuferry/detail/cuda/event_pool.hpp>
#include <cuferry/detail/cuda/stream.hpp>
#include <cuferry/detail/pinned/heap.hpp>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <list>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

CUFERRY_DETAIL_BEGIN

/// A range that a `pinned_pool` has taken from its heap.
struct pool_range {
  pinned_heap::size_class size_class;
  std::byte* data;
  std::size_t bytes;
  context allocated_in{};
  context freed_in{};
  /// Recorded by a free on a stream. The GPU has finished with the range once this event has
  /// passed.
  event_pool::event unused{};
};

/// Ranges by address while they are allocated, and by what they wait for once they are freed. A
/// range moves from one list to another as a node, so that freeing it needs no memory for a new
/// entry.
using pool_range_list = std::multimap<std::uint64_t, pool_range>;

/// Holds the ranges that the program has freed, but that GPU work may still be using, until they
/// can go back to the heap. Any thread that allocates from the pool or frees into it may call this
/// class.
///
/// A free on a stream records an event there, which tells when the range is unused. No event can
/// follow all of a device's streams without ruining other threads' graph captures. So a free that
/// names no stream stays here until the pool needs the room, and then one wait for the devices
/// serves all such frees.
class deferred_frees {
 public:
  explicit deferred_frees(pinned_heap& heap) : heap_(heap) {}

  deferred_frees(const deferred_frees&) = delete;
  deferred_frees& operator=(const deferred_frees&) = delete;

  ~deferred_frees() { wait_for_devices(ranges_); }

  /// Keeps `freed` until the work that is now on `stream` has finished. A null `stream` stands for
  /// the work on all streams. This call never waits for the GPU.
  void add(pool_range_list::node_type freed, CUstream stream) noexcept {
    const std::scoped_lock lock(mutex_);
    pool_range& used = freed.mapped();
    freed.key() = after_devices;
    try {
      used.freed_in = context_for(stream);
      // A default stream's handle means another stream in each context. If the current context has
      // changed since the allocation, work on the range may be in either context, so one event
      // can't cover it.
      const bool moved = used.allocated_in.handle != nullptr && is_default_stream(stream) &&
                         used.allocated_in.id != used.freed_in.id;
      if (stream != nullptr && !moved) freed.key() = follow(used, stream);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the devices are waited for
    }
    if (freed.key() == unused_now) {
      heap_.give_back(used.size_class, used.data);
      return;
    }
    if (freed.key() == after_devices) ++waiting_for_devices_;
    if (freed.key() == after_graphs) kept_for_graphs_ += used.bytes;
    ranges_.insert(std::move(freed));
  }

  /// How many frees only `settle` can give back, apart from those that graphs may use.
  [[nodiscard]] std::size_t waiting_for_devices() const { return waiting_for_devices_; }

  /// The bytes that were freed on a capturing stream.
  [[nodiscard]] std::size_t kept_for_graphs() const { return kept_for_graphs_; }

  /// Gives the heap back the ranges whose streams have passed.
  void collect() {
    const std::scoped_lock lock(mutex_);
    for (auto each = ranges_.begin(); each != ranges_.end() && each->first < after_devices;) {
      if (has_passed(each->second)) {
        heap_.give_back(each->second.size_class, each->second.data);
        each = ranges_.erase(each);
      } else {
        // A stream's ranges are listed in the order of their events. This range is still in use, so
        // the stream's later ones are too, and the loop skips to the next stream.
        each = ranges_.upper_bound(each->first);
      }
    }
  }

  /// Takes a range of `bytes`, or up to an eighth more, that was freed on `stream`. New work on
  /// that stream runs after the work that still uses the range, so nobody has to wait. Returns an
  /// empty node if there is no such range.
  pool_range_list::node_type reuse(CUstream stream, std::size_t bytes) {
    if (is_default_stream(stream) && !context::current()) return {};
    // Captured work gets no such range, because its graph could be launched on any stream.
    if (is_capturing(stream)) return {};
    const auto id = id_of(stream);
    const std::scoped_lock lock(mutex_);
    for (auto [each, end] = ranges_.equal_range(id); each != end; ++each) {
      if (each->second.bytes < bytes || each->second.bytes > bytes + bytes / 8) continue;
      each->second.unused.reset();
      return ranges_.extract(each);
    }
    return {};
  }

  /// Waits until `collect` has something to give back, and returns true. Returns false at once if
  /// no range is waiting for an event. If another thread collects the last such range during the
  /// wait, the result is true as well, since the heap has gained room.
  bool wait_for_one() {
    for (backoff idle;; idle.pause()) {
      const std::scoped_lock lock(mutex_);
      auto each = ranges_.begin();
      if (each == ranges_.end() || each->first >= after_devices) return idle.has_paused();
      for (; each != ranges_.end() && each->first < after_devices;
           each = ranges_.upper_bound(each->first)) {
        if (has_passed(each->second)) return true;
      }
    }
  }

  /// Waits for the devices, and gives the heap back the ranges that have no event. Ranges that were
  /// freed during a capture are included only if `with_graphs` is set, because their graph may be
  /// launched again. Tells whether any range was given back.
  bool settle(bool with_graphs) {
    // One thread settles at a time. While a thread waits for the devices, its ranges are neither in
    // `ranges_` nor free in the heap, so a second thread would conclude that no room can be made.
    const std::scoped_lock alone(settling_);
    pool_range_list taken;
    std::unique_lock lock(mutex_);
    const auto end = with_graphs ? ranges_.end() : ranges_.lower_bound(after_graphs);
    for (auto each = ranges_.lower_bound(after_devices); each != end;) {
      taken.insert(ranges_.extract(each++));
    }
    lock.unlock();
    const bool waited = wait_for_devices(taken);
    lock.lock();
    if (!waited) ranges_.merge(taken);
    for (const auto& [key, freed] : taken) {
      if (key == after_devices) --waiting_for_devices_;
      if (key == after_graphs) kept_for_graphs_ -= freed.bytes;
      heap_.give_back(freed.size_class, freed.data);
    }
    return !taken.empty();
  }

 private:
  // The keys that are no stream's id. They sort after all ids, and mean that a range waits for all
  // devices, that a captured graph may use it, or that nothing uses it any more.
  static constexpr std::uint64_t after_devices = UINT64_MAX - 2;
  static constexpr std::uint64_t after_graphs = UINT64_MAX - 1;
  static constexpr std::uint64_t unused_now = UINT64_MAX;

  /// Records the range's event if the stream has work, and returns the range's key.
  std::uint64_t follow(pool_range& used, CUstream stream) {
    if (!used.freed_in.alive()) return unused_now;
    const context_scope scope(used.freed_in);
    if (is_capturing(stream)) return after_graphs;
    if (is_surely_idle(stream)) return unused_now;
    event_pool::event unused = events_of(used.freed_in).take();
    record(unused, stream);
    const auto id = id_of(stream);
    used.unused = std::move(unused);
    return id;
  }

  [[nodiscard]] context context_for(CUstream stream) const {
    if (stream != nullptr && !is_default_stream(stream)) return context_of(stream);
    // A thread with no context gets the heap's. The runtime would choose device 0, and start a
    // context there.
    const auto current = context::current();
    return current ? *current : heap_.owner();
  }

  event_pool& events_of(const context& user) {
    for (event_pool& each : events_) {
      if (each.owner().id == user.id) return each;
    }
    events_.remove_if([&](const event_pool& each) {
      return !each.owner().alive() &&
             std::none_of(ranges_.begin(), ranges_.end(), [&](const auto& freed) {
               return freed.second.freed_in.id == each.owner().id;
             });
    });
    return events_.emplace_back(user, CU_EVENT_DISABLE_TIMING);
  }

  /// Whether the range's event has passed. A failed event or a dead context counts as passed,
  /// because the stream's work can then no longer touch the range.
  static bool has_passed(const pool_range& freed) {
    const relaxed_capture relaxed;
    return !freed.freed_in.alive() ||
           driver().event_query(freed.unused.get()) != CUDA_ERROR_NOT_READY;
  }

  /// Waits for every context that may be using one of the ranges. Tells whether it could.
  static bool wait_for_devices(const pool_range_list& ranges) noexcept {
    if (ranges.empty()) return true;
    try {
      std::vector<unsigned long long> seen;
      const auto wait_once = [&](const context& user) {
        if (std::find(seen.begin(), seen.end(), user.id) != seen.end()) return;
        seen.push_back(user.id);
        if (user.alive()) wait_for_device(user);
      };
      for (int device = 0; device < driver().device_count; ++device) {
        if (context::is_started(device)) wait_once(context::of_device(device));
      }
      for (const auto& [key, freed] : ranges) {
        wait_once(freed.allocated_in);
        wait_once(freed.freed_in);
      }
      return true;
    } catch (const std::exception&) {
      return false;
    }
  }

  pinned_heap& heap_;
  std::atomic<std::size_t> waiting_for_devices_{0};
  std::atomic<std::size_t> kept_for_graphs_{0};
  /// Held throughout `settle`, including its wait for the devices. It is taken before `mutex_`.
  std::mutex settling_;
  std::mutex mutex_;  // Guards the members below. It is never held while waiting for a stream.
  // One pool for each context in which a range was freed on a busy stream.
  std::list<event_pool> events_;
  pool_range_list ranges_;  // By stream id, or by one of the special keys above.
};

CUFERRY_DETAIL_END
