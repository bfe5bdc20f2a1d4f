#pragma once

#include <cuferry/detail/os/backoff.hpp>

#include <atomic>

CUFERRY_DETAIL_BEGIN

/// A lock for sections of a few instructions. A contended `std::mutex` puts its thread to sleep,
/// and waking from that takes longer than a small copy.
class spin_lock {
 public:
  CUFERRY_OUT_OF_LINE void lock() {
    for (backoff wait; !try_lock();) wait.pause();
  }

  bool try_lock() {
    return !held_.load(std::memory_order_relaxed) &&
           !held_.exchange(true, std::memory_order_acquire);
  }

  void unlock() { held_.store(false, std::memory_order_release); }

 private:
  std::atomic<bool> held_{false};
};

CUFERRY_DETAIL_END
