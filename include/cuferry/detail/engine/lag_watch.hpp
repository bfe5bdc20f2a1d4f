#pragma once

#include <cuferry/detail/common/tuning.hpp>
#include <cuferry/detail/cuda/stopwatch.hpp>
#include <cuferry/detail/engine/bulk_register.hpp>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <optional>

CUFERRY_DETAIL_BEGIN

/// Measures how long a copy waited for its route, not counting earlier work on its stream.
///
/// It goes by when the copy was last seen running, so a thread that looks late never blames the
/// route. In case nobody looks in time, it can also take timestamps.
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
        reached_(events.take()) {
    record(reached_, stream);
  }

  /// For a copy that nobody may wait for. `stop_timing` follows once it has been enqueued.
  void start_timing(device_clock& timestamps, CUstream stream) {
    const stopwatch& timer = timer_.emplace(timestamps);
    // On an idle stream, a timestamp ahead of the copy could wait for the very bulk that the copy
    // is meant to pass.
    if (!stream_got_there()) {
      timer.start(stream);
    } else if (!timer.start_now(timestamps)) {
      timer_.reset();
    }
  }

  /// A failure only loses the measurement.
  void stop_timing(CUstream stream) {
    if (timer_ && timer_->stop(stream) != CUDA_SUCCESS) timer_.reset();
  }

  /// The copy was not over at `when`. Its context must be alive.
  void seen_running(clock::time_point when) {
    if (start_) {
      waited_ = when - *start_;
    } else if (stream_got_there()) {
      start_ = clock::now();
    }
  }

  /// The copy is over. Its context must be alive.
  void report() const {
    const auto waited = std::max(waited_, timer_ ? timer_->elapsed() : std::nullopt);
    if (waited) record_->note(way_, via_, *waited - moving_);
  }

 private:
  [[nodiscard]] bool stream_got_there() const {
    const relaxed_capture relaxed;
    return driver().event_query(reached_.get()) == CUDA_SUCCESS;
  }

  lag_record* record_;
  direction way_;
  route via_;
  std::chrono::nanoseconds moving_;  // The most that the bytes themselves should take.
  event_pool::event reached_;        // Untimed, so that on an idle stream it is complete at once.
  std::optional<stopwatch> timer_;
  std::optional<clock::time_point> start_;
  std::optional<std::chrono::nanoseconds> waited_;
};

CUFERRY_DETAIL_END
