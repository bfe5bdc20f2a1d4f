#pragma once

#include <cuferry/detail/cuda/event_pool.hpp>
#include <cuferry/detail/cuda/scratch.hpp>

#include <chrono>
#include <mutex>
#include <optional>

CUFERRY_DETAIL_BEGIN

/// A context's events that take timestamps. It must outlive them.
class device_clock {
 public:
  explicit device_clock(const context& owner) : events(owner, CU_EVENT_DEFAULT) {}

  /// Records `stamp` on a stream that has no work, and tells whether it could.
  bool stamp_now(const event_pool::event& stamp) {
    const std::scoped_lock lock(mutex_);
    if (!idle_) idle_ = create_private_stream(events.owner());
    // That stream may share a hardware queue with one that is held up, and must never fill it.
    if (unchecked_ == max_unchecked) {
      if (driver().stream_query(idle_.get()) != CUDA_SUCCESS) return false;
      unchecked_ = 0;
    }
    ++unchecked_;
    return driver().event_record(stamp.get(), idle_.get()) == CUDA_SUCCESS;
  }

  event_pool events;

 private:
  static constexpr int max_unchecked = 64;

  std::mutex mutex_;
  private_stream idle_;
  int unchecked_ = 0;
};

/// Two timestamps on the device, which tell the time between them however late anybody looks.
class stopwatch {
 public:
  explicit stopwatch(device_clock& clock)
      : start_(clock.events.take()), end_(clock.events.take()) {}

  /// A timestamp waits for the copy engine that its stream last used, and holds up what follows it.
  void start(CUstream stream) const { record(start_, stream); }

  /// Starts at once and holds nothing up. Tells whether it could.
  bool start_now(device_clock& clock) const { return clock.stamp_now(start_); }

  [[nodiscard]] CUresult stop(CUstream stream) const {
    return driver().event_record(end_.get(), stream);
  }

  /// Waits for the second timestamp, which may come just after the work that it follows.
  void wait() const {
    const relaxed_capture relaxed;
    driver().event_synchronize(end_.get());
  }

  /// Nothing unless both have been taken, and in that order. Their context must be alive.
  [[nodiscard]] std::optional<std::chrono::nanoseconds> elapsed() const {
    float milliseconds = 0;
    const relaxed_capture relaxed;
    const CUresult status = driver().event_elapsed(&milliseconds, start_.get(), end_.get());
    if (status != CUDA_SUCCESS || milliseconds < 0) return std::nullopt;
    return std::chrono::nanoseconds(static_cast<long long>(milliseconds * 1e6));
  }

 private:
  event_pool::event start_;
  event_pool::event end_;
};

CUFERRY_DETAIL_END
