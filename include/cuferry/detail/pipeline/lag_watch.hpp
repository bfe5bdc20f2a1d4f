#pragma once

#include <cuferry/detail/cuda/event_pool.hpp>
#include <cuferry/detail/pipeline/traffic.hpp>
#include <cuferry/detail/plan/tuning.hpp>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <optional>

CUFERRY_NAMESPACE_BEGIN
namespace detail {

/// Measures how long a copy waited for its route, not counting earlier work on its stream.
///
/// It goes by when the copy was last seen running, so a thread that looks late never blames the
/// route. In case nobody looks in time, it can read the device's clock too. That alone won't do,
/// because a timestamp can itself wait for the copy engine.
class lag_watch {
 public:
  using clock = lag_history::clock;

  /// Comes right before the copy is enqueued.
  lag_watch(lag_record& record_in, direction way, route via, std::size_t bytes, CUstream stream,
            event_pool& events)
      : record_(&record_in),
        way_(way),
        via_(via),
        moving_(bytes / tuning::slowest_bytes_per_ns),
        turn_(events.take()) {
    record(turn_, stream);
  }

  /// For a copy that may go unwatched: these two come before and after it in the stream.
  void stamp_start(CUstream stream, event_pool& timers) {
    started_ = timers.take();
    finished_ = timers.take();
    record(started_, stream);
  }

  void stamp_end(CUstream stream) noexcept {
    if (finished_ && driver().event_record(finished_.get(), stream) != CUDA_SUCCESS)
      finished_.reset();
  }

  /// The copy was not over at `when`. Its context must be alive, here and in `report`.
  void seen_running(clock::time_point when) {
    if (start_) {
      waited_ = when - *start_;
      return;
    }
    const relaxed_capture relaxed;
    if (driver().event_query(turn_.get()) == CUDA_SUCCESS) start_ = clock::now();
  }

  /// The copy is over.
  void report() const {
    std::optional<clock::duration> waited = waited_;
    float milliseconds = 0;
    const relaxed_capture relaxed;
    if (finished_ &&
        driver().event_elapsed(&milliseconds, started_.get(), finished_.get()) == CUDA_SUCCESS) {
      const std::chrono::duration<float, std::milli> stamped(milliseconds);
      waited =
          std::max(waited, std::optional(std::chrono::duration_cast<clock::duration>(stamped)));
    }
    if (waited) record_->note(way_, via_, *waited - moving_);
  }

 private:
  lag_record* record_;
  direction way_;
  route via_;
  std::chrono::nanoseconds moving_;  // The most that the bytes themselves should take.
  event_pool::event turn_;           // Untimed, so that on an idle stream it is complete at once.
  event_pool::event started_;
  event_pool::event finished_;
  std::optional<clock::time_point> start_;
  std::optional<clock::duration> waited_;
};

}  // namespace detail
CUFERRY_NAMESPACE_END
