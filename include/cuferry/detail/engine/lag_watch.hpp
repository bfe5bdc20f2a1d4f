#pragma once

#include <cuferry/detail/common/tuning.hpp>
#include <cuferry/detail/cuda/stopwatch.hpp>
#include <cuferry/detail/engine/bulk_register.hpp>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <optional>

CUFERRY_DETAIL_BEGIN

/// Measures a copy's *lag*: how long it waited for a copy engine or an SM, not counting earlier
/// work on its stream. The thread that enqueues the copy makes it, and whichever thread polls the
/// copy updates it, one thread at a time.
///
/// The measurement ends when the copy was last seen running, not when it was first seen finished,
/// so a thread that polls late never makes the route look slow. For a copy that may not be polled
/// in time, it can also take timestamps on the device.
class lag_watch {
 public:
  using clock = lag_history::clock;

  /// Construct it right before the copy is enqueued: it marks that place in the stream.
  lag_watch(lag_record& record_in, direction way, route via, std::size_t bytes, CUstream stream,
            event_pool& events)
      : record_(&record_in),
        way_(way),
        via_(via),
        moving_(bytes / tuning::slowest_bytes_per_ns),
        reached_(events.take()) {
    record(reached_, stream);
  }

  /// Takes the first timestamp, for a copy that perhaps no thread will poll while it runs. Call
  /// `stop_timing` once the copy has been enqueued.
  void start_timing(device_clock& timestamps, CUstream stream) {
    const stopwatch& timer = timer_.emplace(timestamps);
    // A timestamp waits for the copy engine that its stream last used. On an idle stream, one ahead
    // of the copy could so wait for the very bulk that the copy is meant to pass. There, the first
    // timestamp is taken on a private stream instead.
    if (!stream_got_there()) {
      timer.start(stream);
    } else if (!timer.start_now(timestamps)) {
      timer_.reset();
    }
  }

  /// Takes the second timestamp. A failure is ignored, because it loses only the measurement.
  void stop_timing(CUstream stream) {
    if (timer_ && timer_->stop(stream) != CUDA_SUCCESS) timer_.reset();
  }

  /// Notes that the copy had not finished at `when`. The copy's context must be alive.
  void seen_running(clock::time_point when) {
    if (start_) {
      waited_ = when - *start_;
    } else if (stream_got_there()) {
      start_ = clock::now();
    }
  }

  /// Adds the lag of the finished copy to the engine's record. The copy's context must be alive.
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
  // Passes when the stream gets to the copy. It takes no timestamp, so that on an idle stream it is
  // complete at once.
  event_pool::event reached_;
  std::optional<stopwatch> timer_;
  std::optional<clock::time_point> start_;  // When `reached_` was first seen to have passed.
  std::optional<std::chrono::nanoseconds> waited_;
};

CUFERRY_DETAIL_END
