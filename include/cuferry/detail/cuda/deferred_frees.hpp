#pragma once

#include <cuferry/detail/cuda/event_pool.hpp>
#include <cuferry/detail/cuda/pinned_heap.hpp>
#include <cuferry/detail/cuda/stream.hpp>

#include <cstddef>
#include <cstdint>
#include <exception>
#include <iterator>
#include <list>
#include <map>
#include <mutex>
#include <utility>

CUFERRY_NAMESPACE_BEGIN
namespace detail {

/// A range that a `pinned_pool` has taken from its heap.
struct loan {
  pinned_heap::shelf shelf;
  std::byte* data;
  std::size_t bytes;
  context user{};              ///< Of the stream on which it was freed.
  event_pool::event unused{};  ///< Once this has passed.
  /// Where it was allocated. A free on the legacy stream of another context follows this one's too.
  context also{};
};

/// A loan moves from one list to another as a node, so that freeing it allocates nothing.
using loan_list = std::multimap<std::uint64_t, loan>;

/// The loans that were freed in stream order, until their streams have passed. Thread-safe.
class pending_loans {
 public:
  explicit pending_loans(pinned_heap& heap) : heap_(heap) {}

  pending_loans(const pending_loans&) = delete;
  pending_loans& operator=(const pending_loans&) = delete;

  ~pending_loans() { wait_for_devices(loans_); }

  /// It never waits for the stream.
  void add(loan_list::node_type freed, CUstream stream) noexcept {
    const std::scoped_lock lock(mutex_);
    freed.key() = stream == CU_STREAM_LEGACY ? unmarked_on_legacy : unmarked;
    loan& used = freed.mapped();
    used.user = context_for(stream);
    if (stream != CU_STREAM_LEGACY || used.also.id == used.user.id) used.also = {};
    mark(freed, stream);
    if (freed) loans_.insert(std::move(freed));
  }

  /// Gives the heap back what is no longer in use.
  void collect() {
    const std::scoped_lock lock(mutex_);
    for (std::size_t left = loans_.count(unmarked_on_legacy); left > 0; --left) {
      auto again = loans_.extract(loans_.lower_bound(unmarked_on_legacy));
      mark(again, CU_STREAM_LEGACY);
      if (again) loans_.insert(std::move(again));
    }
    for (auto each = loans_.begin(); each != loans_.end() && each->first < unmarked_on_legacy;) {
      // A stream's loans are in its order, so those after one that is in use are too.
      each = has_passed(each->second) ? release(each) : loans_.upper_bound(each->first);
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
      if (each->second.also.handle != nullptr) continue;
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
      if (each == loans_.end() || each->first >= unmarked_on_legacy) return idle.has_paused();
      for (; each != loans_.end() && each->first < unmarked_on_legacy;
           each = loans_.upper_bound(each->first)) {
        if (has_passed(each->second)) return true;
      }
    }
  }

  /// Gives back the loans that no event could follow, which takes waiting for their devices.
  void settle_unmarked() {
    loan_list taken;
    std::unique_lock lock(mutex_);
    for (auto each = loans_.lower_bound(unmarked_on_legacy); each != loans_.end();) {
      taken.insert(loans_.extract(each++));
    }
    lock.unlock();
    if (wait_for_devices(taken)) {
      for (const auto& [key, freed] : taken) heap_.give_back(freed.shelf, freed.data);
    } else {
      lock.lock();
      loans_.merge(taken);
    }
  }

 private:
  // The keys that are no stream's id. The legacy stream can always be tried again.
  static constexpr std::uint64_t unmarked_on_legacy = UINT64_MAX - 1;
  static constexpr std::uint64_t unmarked = UINT64_MAX;

  /// Gives `freed` its stream's key and an event, or gives it back. A capture rules out both.
  void mark(loan_list::node_type& freed, CUstream stream) noexcept {
    loan& used = freed.mapped();
    try {
      for (; used.user.handle != nullptr; used.user = std::exchange(used.also, {})) {
        if (!used.user.alive()) continue;
        const context_scope scope(used.user);
        if (is_capturing(stream)) return;
        if (!is_surely_idle(stream)) {
          event_pool::event unused = events_of(used.user).take();
          record(unused, stream);
          freed.key() = id_of(stream);
          used.unused = std::move(unused);
          return;
        }
      }
      heap_.give_back(used.shelf, used.data);
      freed = {};
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): it stays unmarked
    }
  }

  [[nodiscard]] context context_for(CUstream stream) const noexcept {
    try {
      if (!is_default_stream(stream)) return context_of(stream);
      if (const auto current = context::current()) return *current;
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the best guess follows
    }
    // Not the runtime's choice of device 0, on which it would start a context.
    return heap_.owner();
  }

  event_pool& events_of(const context& user) {
    for (event_pool& each : events_) {
      if (each.owner().id == user.id) return each;
    }
    return events_.emplace_back(user, CU_EVENT_DISABLE_TIMING);
  }

  /// A stream that has failed or is gone touches nothing any more.
  static bool has_passed(const loan& freed) {
    const relaxed_capture relaxed;
    return !freed.user.alive() || driver().event_query(freed.unused.get()) != CUDA_ERROR_NOT_READY;
  }

  /// Tells whether it could.
  static bool wait_for_devices(const loan_list& loans) noexcept {
    try {
      context waited;
      for (const auto& [key, freed] : loans) {
        for (const context& user : {freed.user, freed.also}) {
          if (user.id == waited.id || !user.alive()) continue;
          // Unpinning waits for the device. Unlike a sync of it, that breaks nobody's capture.
          const pinned_region page(user, page_size());
          waited = user;
        }
      }
      return true;
    } catch (const std::exception&) {
      return false;
    }
  }

  loan_list::iterator release(loan_list::iterator passed) {
    const auto next = std::next(passed);
    auto freed = loans_.extract(passed);
    loan& used = freed.mapped();
    used.unused.reset();
    used.user = std::exchange(used.also, {});
    freed.key() = unmarked_on_legacy;
    mark(freed, CU_STREAM_LEGACY);
    if (freed) loans_.insert(std::move(freed));
    return next;
  }

  pinned_heap& heap_;
  std::mutex mutex_;  // Held across CUDA calls, but none that waits for a stream.
  std::list<event_pool> events_;
  loan_list loans_;  // By stream id.
};

}  // namespace detail
CUFERRY_NAMESPACE_END
