#pragma once

#include <cuferry/detail/cuda/context.hpp>
#include <cuferry/detail/cuda/event_pool.hpp>
#include <cuferry/detail/cuda/scratch.hpp>

#include <chrono>
#include <mutex>
#include <optional>

CUFERRY_NAMESPACE_BEGIN
namespace detail {

/// Takes timestamps on a device. Its context must be current, and it must outlive them.
class device_clock {
 public:
  using timestamp = event_pool::event;

  explicit device_clock(const context& owner) : owner_(owner), timers_(owner, CU_EVENT_DEFAULT) {}

  device_clock(const device_clock&) = delete;
  device_clock& operator=(const device_clock&) = delete;

  ~device_clock() {
    CUstream idle = idle_.release();
    if (idle != nullptr) clean_up_in(owner_, [idle] { destroy_stream()(idle); });
  }

  /// One for the caller to record.
  timestamp blank() { return timers_.take(); }

  /// Records `stamp` on a stream that has no work, and tells whether it could. Nothing orders it
  /// before work on other streams.
  bool stamp_now(const timestamp& stamp) {
    const std::scoped_lock lock(mutex_);
    if (!idle_) idle_ = create_private_stream();
    // That stream may share a hardware queue with one that is held up, and must never fill it.
    if (unchecked_ == max_unchecked) {
      if (driver().stream_query(idle_.get()) != CUDA_SUCCESS) return false;
      unchecked_ = 0;
    }
    ++unchecked_;
    return driver().event_record(stamp.get(), idle_.get()) == CUDA_SUCCESS;
  }

  /// Nothing unless both have been taken, and in that order.
  static std::optional<std::chrono::nanoseconds> between(CUevent start, CUevent end) {
    float milliseconds = 0;
    const relaxed_capture relaxed;
    if (driver().event_elapsed(&milliseconds, start, end) != CUDA_SUCCESS || milliseconds < 0) {
      return std::nullopt;
    }
    return std::chrono::nanoseconds(static_cast<long long>(milliseconds * 1e6));
  }

 private:
  static constexpr int max_unchecked = 64;

  const context owner_;
  event_pool timers_;
  std::mutex mutex_;
  private_stream idle_;
  int unchecked_ = 0;
};

}  // namespace detail
CUFERRY_NAMESPACE_END
