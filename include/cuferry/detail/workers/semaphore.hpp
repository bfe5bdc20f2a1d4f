#pragma once

#include <cuferry/detail/common/macros.hpp>

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <ctime>

CUFERRY_DETAIL_BEGIN

/// Subtracts one from `count` unless it is zero. Returns whether it subtracted.
inline bool take_one(std::atomic<int>& count) {
  int seen = count.load();
  while (seen > 0 && !count.compare_exchange_weak(seen, seen - 1)) {
  }
  return seen > 0;
}

/// The counting semaphore on which idle workers sleep; any thread may release it. Each wake-up
/// takes the waking thread some microseconds, so a thread wakes at most `fan_out` sleepers, and
/// each of those goes on to wake more.
class semaphore {
 public:
  explicit semaphore(int fan_out) : fan_out_(fan_out) {}

  void release(int count) {
    tokens_ += count;
    unwoken_ += count;
    wake_some();
  }

  void acquire() {
    while (!take_one(tokens_)) sleep(nullptr);
  }

  /// Sleeps for up to `limit`, which must be under a second, and returns whether it got a token. It
  /// may return false before the time is up.
  bool try_acquire_for(std::chrono::nanoseconds limit) {
    const std::timespec timeout{0, limit.count()};
    sleep(&timeout);
    return take_one(tokens_);
  }

 private:
  void sleep(const std::timespec* timeout) {
    futex(FUTEX_WAIT_PRIVATE, 0, timeout);
    wake_some();
  }

  void wake_some() {
    for (int left = unwoken_; left > 0;) {
      const int count = std::min(left, fan_out_);
      if (!unwoken_.compare_exchange_weak(left, left - count)) continue;
      // A thread that was woken goes on to wake the rest. If none was asleep, no other thread will
      // do that, so this one continues.
      if (futex(FUTEX_WAKE_PRIVATE, count, nullptr) > 0) return;
      left = unwoken_;
    }
  }

  long futex(int operation, int value, const std::timespec* timeout) {
    return ::syscall(SYS_futex, &tokens_, operation, value, timeout, nullptr, 0);
  }

  const int fan_out_;
  std::atomic<int> tokens_{0};
  std::atomic<int> unwoken_{0};  // The tokens for which no thread has been woken yet.
};

CUFERRY_DETAIL_END
