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

CUFERRY_NAMESPACE_BEGIN
namespace detail {

/// A range that a `pinned_pool` has taken from its heap.
struct loan {
  pinned_heap::shelf shelf;
  std::byte* data;
  std::size_t bytes;
  context allocated_in{};
  context freed_in{};
  event_pool::event unused{};  ///< After a free on a stream, it is unused once this has passed.
};

/// A loan moves from one list to another as a node, so that freeing it allocates nothing.
using loan_list = std::multimap<std::uint64_t, loan>;

/// The loans that have been freed, but that GPU work may still be using. Thread-safe.
///
/// A free on a stream is followed by an event. No event can follow all of a device's streams
/// without ruining other threads' graph captures. So a free that names no stream stays here until
/// the pool needs the room, and then one wait for the devices serves all such frees.
class deferred_frees {
 public:
  explicit deferred_frees(pinned_heap& heap) : heap_(heap) {}

  deferred_frees(const deferred_frees&) = delete;
  deferred_frees& operator=(const deferred_frees&) = delete;

  ~deferred_frees() { wait_for_devices(loans_); }

  /// Keeps `freed` until `stream` has passed or, if that is null, all work that has been enqueued.
  /// It never waits.
  void add(loan_list::node_type freed, CUstream stream) noexcept {
    const std::scoped_lock lock(mutex_);
    loan& used = freed.mapped();
    freed.key() = after_devices;
    try {
      used.freed_in = context_for(stream);
      // A default stream's work may have gone to either context, if the thread has changed over.
      const bool moved = used.allocated_in.handle != nullptr && is_default_stream(stream) &&
                         used.allocated_in.id != used.freed_in.id;
      if (stream != nullptr && !moved) freed.key() = follow(used, stream);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the devices are waited for
    }
    if (freed.key() == unused_now) {
      heap_.give_back(used.shelf, used.data);
      return;
    }
    if (freed.key() == after_devices) ++waiting_for_devices_;
    if (freed.key() == after_graphs) kept_for_graphs_ += used.bytes;
    loans_.insert(std::move(freed));
  }

  /// How many frees only `settle` can give back, apart from those that graphs may use.
  [[nodiscard]] std::size_t waiting_for_devices() const { return waiting_for_devices_; }

  /// The bytes that were freed on a capturing stream.
  [[nodiscard]] std::size_t kept_for_graphs() const { return kept_for_graphs_; }

  /// Gives the heap back the loans whose streams have passed.
  void collect() {
    const std::scoped_lock lock(mutex_);
    for (auto each = loans_.begin(); each != loans_.end() && each->first < after_devices;) {
      if (has_passed(each->second)) {
        heap_.give_back(each->second.shelf, each->second.data);
        each = loans_.erase(each);
      } else {
        // A stream's loans are in its order, so those after one that is in use are too.
        each = loans_.upper_bound(each->first);
      }
    }
  }

  /// A loan of about that size which only `stream` may still be using. May be empty.
  loan_list::node_type reuse(CUstream stream, std::size_t bytes) {
    if (is_default_stream(stream) && !context::current()) return {};
    // A graph could be launched on any stream.
    if (is_capturing(stream)) return {};
    const auto id = id_of(stream);
    const std::scoped_lock lock(mutex_);
    for (auto [each, end] = loans_.equal_range(id); each != end; ++each) {
      if (each->second.bytes < bytes || each->second.bytes > bytes + bytes / 8) continue;
      each->second.unused.reset();
      return loans_.extract(each);
    }
    return {};
  }

  /// Waits until `collect` has something to give back, unless nothing is pending. Tells which.
  bool wait_for_one() {
    for (backoff idle;; idle.pause()) {
      const std::scoped_lock lock(mutex_);
      auto each = loans_.begin();
      if (each == loans_.end() || each->first >= after_devices) return idle.has_paused();
      for (; each != loans_.end() && each->first < after_devices;
           each = loans_.upper_bound(each->first)) {
        if (has_passed(each->second)) return true;
      }
    }
  }

  /// Waits for the devices, and gives back the loans that no event follows. Those that a graph may
  /// use go only `with_graphs`. Tells whether it gave any back.
  bool settle(bool with_graphs) {
    // Another thread's loans are in neither list while it waits, and would look like live ones.
    const std::scoped_lock alone(settling_);
    loan_list taken;
    std::unique_lock lock(mutex_);
    const auto end = with_graphs ? loans_.end() : loans_.lower_bound(after_graphs);
    for (auto each = loans_.lower_bound(after_devices); each != end;) {
      taken.insert(loans_.extract(each++));
    }
    lock.unlock();
    const bool waited = wait_for_devices(taken);
    lock.lock();
    if (!waited) loans_.merge(taken);
    for (const auto& [key, freed] : taken) {
      if (key == after_devices) --waiting_for_devices_;
      if (key == after_graphs) kept_for_graphs_ -= freed.bytes;
      heap_.give_back(freed.shelf, freed.data);
    }
    return !taken.empty();
  }

 private:
  // The keys that are no stream's id.
  static constexpr std::uint64_t after_devices = UINT64_MAX - 2;
  static constexpr std::uint64_t after_graphs = UINT64_MAX - 1;
  static constexpr std::uint64_t unused_now = UINT64_MAX;

  /// Records the loan's event if the stream has work, and returns the loan's key.
  std::uint64_t follow(loan& used, CUstream stream) {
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
    // Not the runtime's choice of device 0, on which it would start a context.
    const auto current = context::current();
    return current ? *current : heap_.owner();
  }

  event_pool& events_of(const context& user) {
    for (event_pool& each : events_) {
      if (each.owner().id == user.id) return each;
    }
    events_.remove_if([&](const event_pool& each) {
      return !each.owner().alive() &&
             std::none_of(loans_.begin(), loans_.end(), [&](const auto& freed) {
               return freed.second.freed_in.id == each.owner().id;
             });
    });
    return events_.emplace_back(user, CU_EVENT_DISABLE_TIMING);
  }

  /// A stream that has failed or is gone touches nothing any more.
  static bool has_passed(const loan& freed) {
    const relaxed_capture relaxed;
    return !freed.freed_in.alive() ||
           driver().event_query(freed.unused.get()) != CUDA_ERROR_NOT_READY;
  }

  /// Waits for every context that may be using one of the loans. Tells whether it could.
  static bool wait_for_devices(const loan_list& loans) noexcept {
    if (loans.empty()) return true;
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
      for (const auto& [key, freed] : loans) {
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
  std::mutex settling_;
  std::mutex mutex_;  // Guards the members below. It is never held while waiting for a stream.
  std::list<event_pool> events_;
  loan_list loans_;  // By stream id.
};

}  // namespace detail
CUFERRY_NAMESPACE_END
