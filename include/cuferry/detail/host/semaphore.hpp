#pragma once

#include <cuferry/core/version.hpp>

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <ctime>

CUFERRY_NAMESPACE_BEGIN
namespace detail {

/// Subtracts one from `count` unless it is zero, and tells which.
inline bool take_one(std::atomic<int>& count) {
  int seen = count.load();
  while (seen > 0 && !count.compare_exchange_weak(seen, seen - 1)) {
  }
  return seen > 0;
}

/// A counting semaphore that, unlike `sem_t`, wakes many threads in one system call.
class semaphore {
 public:
  void release(int count) {
    tokens_ += count;
    futex(FUTEX_WAKE_PRIVATE, count, nullptr);
  }

  void acquire() {
    while (!take_one(tokens_)) futex(FUTEX_WAIT_PRIVATE, 0, nullptr);
  }

  /// May give up early. `limit` is under a second.
  bool try_acquire_for(std::chrono::nanoseconds limit) {
    const std::timespec timeout{0, limit.count()};
    futex(FUTEX_WAIT_PRIVATE, 0, &timeout);
    return take_one(tokens_);
  }

 private:
  void futex(int operation, int value, const std::timespec* timeout) {
    ::syscall(SYS_futex, &tokens_, operation, value, timeout, nullptr, 0);
  }

  std::atomic<int> tokens_{0};
};

}  // namespace detail
CUFERRY_NAMESPACE_END
