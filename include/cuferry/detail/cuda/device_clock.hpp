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

  /// On a stream that last did DMA, a timestamp waits for the copy engine. This one has none.
  timestamp now() {
    timestamp stamp = blank();
    const std::scoped_lock lock(mutex_);
    if (!idle_) idle_ = create_private_stream();
    record(stamp, idle_.get());
    return stamp;
  }

  /// Nothing unless both have been taken.
  static std::optional<std::chrono::nanoseconds> between(const timestamp& start,
                                                         const timestamp& end) {
    float milliseconds = 0;
    const relaxed_capture relaxed;
    if (driver().event_elapsed(&milliseconds, start.get(), end.get()) != CUDA_SUCCESS)
      return std::nullopt;
    return std::chrono::duration_cast<std::chrono::nanoseconds>(
        std::chrono::duration<double, std::milli>(milliseconds));
  }

 private:
  const context owner_;
  event_pool timers_;
  std::mutex mutex_;
  private_stream idle_;
};

}  // namespace detail
CUFERRY_NAMESPACE_END
