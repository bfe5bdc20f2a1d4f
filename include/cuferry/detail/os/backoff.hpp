#pragma once

#include <cuferry/detail/common/macros.hpp>

#include <algorithm>
#include <chrono>
#include <thread>

CUFERRY_DETAIL_BEGIN

/// Spaces out the polls of one thread that waits for something which can't wake it, such as a flag
/// that the GPU writes.
///
/// The thread spins at first, and then naps for a fixed share of the time it has waited. A long
/// wait therefore costs little CPU, and no wait is stretched by more than a few percent. The thread
/// never yields, because beside a busy thread that gives away a time slice of several milliseconds.
class backoff {
 public:
  using clock = std::chrono::steady_clock;
  using duration = std::chrono::nanoseconds;

  explicit backoff(duration spin_time = std::chrono::microseconds(100)) : spin_time_(spin_time) {}

  /// Starts over, after progress.
  void reset() {
    polls_ = 0;
    waited_ = {};
  }

  /// Spins for a moment. Returns false instead once it is time to nap.
  CUFERRY_OUT_OF_LINE bool spin() {
    if (polls_ < tight_polls) {
      if (++polls_ == tight_polls) since_ = clock::now();
      relax();
      return true;
    }
    waited_ = clock::now() - since_;
    if (waited_ >= spin_time_) return false;
    relax();
    return true;
  }

  [[nodiscard]] bool has_paused() const { return polls_ > 0; }
  [[nodiscard]] bool is_spinning() const { return polls_ == tight_polls && waited_ < spin_time_; }
  [[nodiscard]] duration waited() const { return waited_; }

  [[nodiscard]] duration nap_time() const {
    return std::clamp<duration>(waited_ / 32, shortest_nap, std::chrono::milliseconds(2));
  }

  CUFERRY_OUT_OF_LINE void pause() {
    if (!spin()) std::this_thread::sleep_for(nap_time());
  }

 private:
  static constexpr int tight_polls = 8;
  static constexpr std::chrono::microseconds shortest_nap{8};

  static void relax() {
#ifdef __x86_64__
    __asm__ volatile("pause");
#else
    __asm__ volatile("yield");
#endif
  }

  duration spin_time_;
  duration waited_{};
  clock::time_point since_;
  int polls_ = 0;
};

CUFERRY_DETAIL_END
