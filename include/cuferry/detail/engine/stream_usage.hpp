#pragma once

#include <cuferry/detail/common/tuning.hpp>
#include <cuferry/detail/cuda/event_pool.hpp>
#include <cuferry/detail/cuda/stream.hpp>
#include <cuferry/detail/os/backoff.hpp>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <iterator>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <utility>

CUFERRY_DETAIL_BEGIN

/// What an engine has lately put on one stream. Thread-safe.
class stream_usage {
 public:
  /// The pool must outlive it.
  explicit stream_usage(event_pool& events) : events_(events) {}

  /// Comes before enqueuing `entries`, and waits until the stream's queue has room for them. The
  /// driver would wait for that too, but while it holds locks that other threads' calls need.
  void make_room(std::size_t entries, CUstream stream) {
    for (backoff wait(tuning::caller_spin); !try_make_room(entries, stream);) wait.pause();
  }

  /// Counts `bytes` of DMA, and returns whether the stream should let others through before it
  /// moves them. A run of short copies so yields like a long one.
  bool should_yield(std::size_t bytes, std::size_t turn) {
    const std::size_t cost = std::max(bytes, tuning::copy_overhead_bytes);
    if (dma_since_yield_.fetch_add(cost) + cost <= turn) return false;
    dma_since_yield_ = cost;
    return true;
  }

  /// Whether so little is still queued that it may be forgotten.
  bool is_nearly_empty() {
    const std::scoped_lock lock(mutex_);
    drop_passed_marks();
    return marks_.empty();
  }

 private:
  /// Once the event has passed, the entries since the mark before it have left the queue.
  struct mark {
    event_pool::event event;
    std::size_t entries;
  };

  bool try_make_room(std::size_t entries, CUstream stream) {
    const std::scoped_lock lock(mutex_);
    const auto fits = [&] {
      return queued_ == 0 || queued_ + entries <= tuning::max_queue_entries;
    };
    if (unmarked_ >= tuning::queue_entries_per_event || !fits()) drop_passed_marks();
    if (unmarked_ >= tuning::queue_entries_per_event || (unmarked_ > 0 && !fits())) {
      event_pool::event event = events_.take();
      record(event, stream);
      marks_.push_back({std::move(event), unmarked_});
      unmarked_ = 0;
    }
    if (!fits()) return false;
    queued_ += entries;
    unmarked_ += entries;
    return true;
  }

  void drop_passed_marks() {
    for (; !marks_.empty() && is_over(marks_.front().event.get()); marks_.pop_front()) {
      queued_ -= marks_.front().entries;
    }
  }

  event_pool& events_;
  std::atomic<std::size_t> dma_since_yield_{0};
  std::mutex mutex_;  // Guards the members below. It is never held while waiting for the stream.
  std::list<mark> marks_;
  std::size_t queued_ = 0;    // At most this many of our entries are in the queue,
  std::size_t unmarked_ = 0;  // and this many of those come after the last mark.
};

/// The usage of each stream, by its id. Nothing tells us of a stream's end, so it forgets the quiet
/// ones whenever it has grown. Thread-safe.
class stream_table {
 public:
  std::shared_ptr<stream_usage> of(CUstream stream, event_pool& events) {
    const auto id = id_of(stream);
    const std::scoped_lock lock(mutex_);
    if (const auto found = usages_.find(id); found != usages_.end()) return found->second;
    if (usages_.size() >= tidy_at_) forget_quiet_streams();
    return usages_.emplace(id, std::make_shared<stream_usage>(events)).first->second;
  }

 private:
  static constexpr std::size_t least_kept = 64;

  CUFERRY_COLD void forget_quiet_streams() {
    for (auto each = usages_.begin(); each != usages_.end();) {
      const bool quiet = each->second.use_count() == 1 && each->second->is_nearly_empty();
      each = quiet ? usages_.erase(each) : std::next(each);
    }
    tidy_at_ = 2 * usages_.size() + least_kept;
  }

  std::mutex mutex_;
  std::map<unsigned long long, std::shared_ptr<stream_usage>> usages_;
  std::size_t tidy_at_ = least_kept;
};

CUFERRY_DETAIL_END
