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

/// Counts what an engine has put on one stream: how many entries may still be in the stream's
/// queue, and how much DMA has been enqueued since the stream last yielded the copy engine. Any
/// thread that enqueues on the stream may use it.
class stream_usage {
 public:
  /// `events` must outlive this object.
  explicit stream_usage(event_pool& events) : events_(events) {}

  /// Waits until the stream's queue has room for `entries`, and counts them. Call it before
  /// enqueuing them. The driver would wait for room too, but it does so while holding locks that
  /// other threads' CUDA calls need.
  void make_room(std::size_t entries, CUstream stream) {
    for (backoff wait(tuning::caller_spin); !try_make_room(entries, stream);) wait.pause();
  }

  /// Counts `bytes` of DMA, and returns whether the stream should let other streams use the copy
  /// engine before it moves those bytes. `turn` is the most to move between two yields. The count
  /// carries over between calls, so a run of short copies yields as one long copy does.
  bool should_yield(std::size_t bytes, std::size_t turn) {
    const std::size_t cost = std::max(bytes, tuning::copy_overhead_bytes);
    if (dma_since_yield_.fetch_add(cost) + cost <= turn) return false;
    dma_since_yield_ = cost;
    return true;
  }

  /// Whether all marks have passed. Only the few entries after the last mark can then be queued, so
  /// the stream's count may be forgotten.
  bool is_nearly_empty() {
    const std::scoped_lock lock(mutex_);
    drop_passed_marks();
    return marks_.empty();
  }

 private:
  /// An event in the stream, with the number of entries between the previous mark and this one.
  /// Once the event has passed, those entries have left the queue.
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
  std::size_t queued_ = 0;    // At most this many of the engine's entries are in the queue.
  std::size_t unmarked_ = 0;  // How many of those entries come after the last mark.
};

/// Holds the `stream_usage` of each stream that an engine has used, by the stream's id. CUDA
/// doesn't tell when a stream is destroyed, so whenever the table has grown enough, it forgets the
/// streams that no call is using and that have almost nothing queued. Any thread may use it.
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

  std::mutex mutex_;  // Guards the members below.
  std::map<unsigned long long, std::shared_ptr<stream_usage>> usages_;
  std::size_t tidy_at_ = least_kept;
};

CUFERRY_DETAIL_END
