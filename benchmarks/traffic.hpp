#pragma once

// Work that goes on beside a measurement, and the latency of a small operation meanwhile.

#include <atomic>
#include <cstddef>
#include <functional>
#include <future>

#include "support/streams.hpp"

namespace bench {

/// Repeats `once` on a thread of its own until it is stopped.
class load {
 public:
  /// Returns after the first time, which doesn't count.
  explicit load(std::function<void()> once);
  load(const load&) = delete;
  load& operator=(const load&) = delete;
  ~load() { stopping_ = true; }

  /// Returns the mean seconds that `once` took.
  double stop();

 private:
  std::atomic<bool> stopping_{false};
  std::promise<void> started_;
  std::future<double> mean_;
};

/// Fills every SM with kernels for 20 ms, and waits for them.
void keep_sms_busy(const support::stream& compute);

struct tail {
  double p50;
  double p99;
  double worst;
};

/// Times `small` that often, about once a millisecond but never in step with anything.
tail sample(std::size_t count, const std::function<void()>& small);

}  // namespace bench
