#pragma once

#include <cuferry/detail/cuda/event_pool.hpp>
#include <cuferry/detail/cuda/scratch.hpp>

#include <chrono>
#include <mutex>
#include <optional>

CUFERRY_DETAIL_BEGIN

/// Lends out a context's events that take timestamps, and can record one without using the caller's
/// stream. Any thread may call it. It must outlive the events that it has lent.
class device_clock {
 public:
  explicit device_clock(const context& owner) : events(owner, CU_EVENT_DEFAULT) {}

  /// Records `stamp` on a private stream that has no other work, and tells whether it could.
  bool stamp_now(const event_pool::event& stamp) {
    const std::scoped_lock lock(mutex_);
    if (!idle_) idle_ = create_private_stream(events.owner());
    // The private stream may share a hardware queue with a stream that is held up, and its
    // timestamps must never fill that queue. So after `max_unchecked` of them, no more are recorded
    // until the private stream has drained.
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

  // Guards the members below, and is held across the CUDA calls of `stamp_now`.
  std::mutex mutex_;
  private_stream idle_;
  // The timestamps recorded since `idle_` was last known to be empty.
  int unchecked_ = 0;
};

/// Times a transfer by two timestamps that the device takes, so that the result doesn't depend on
/// when the host looks.
class stopwatch {
 public:
  explicit stopwatch(device_clock& clock)
      : start_(clock.events.take()), end_(clock.events.take()) {}

  /// Takes the first timestamp in stream order. A timestamp waits for the copy engine that its
  /// stream last used, and so can delay the work behind it.
  void start(CUstream stream) const { record(start_, stream); }

  /// Takes the first timestamp on the clock's private stream instead, where it delays no copy.
  /// Tells whether it could.
  bool start_now(device_clock& clock) const { return clock.stamp_now(start_); }

  [[nodiscard]] CUresult stop(CUstream stream) const {
    return driver().event_record(end_.get(), stream);
  }

  /// Waits for the second timestamp, which may come just after the work that it follows.
  void wait() const {
    const relaxed_capture relaxed;
    driver().event_synchronize(end_.get());
  }

  /// The time between the timestamps. It is empty unless both have been taken, the first before the
  /// second. Their context must be alive.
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
