#pragma once

#include <cuferry/detail/common/arithmetic.hpp>
#include <cuferry/detail/machine/cpu_set.hpp>
#include <cuferry/detail/os/backoff.hpp>

#include <pthread.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <ctime>
#include <mutex>
#include <vector>

CUFERRY_DETAIL_BEGIN

/// Decides where a team's workers run while other threads crowd the CPUs.
///
/// With no CPU idle, Linux wakes a thread beside its waker, so workers would take turns with each
/// other and with the caller. Here the CPUs are dealt into one more *share* than there are workers.
/// Each worker keeps to its own, and the one whose share holds the caller moves to the spare one.
class worker_placement {
 public:
  using clock = backoff::clock;

  /// One worker's state. Only that thread calls it.
  class alignas(cache_line) worker {
   public:
    void begin_slice(clock::time_point now) { since_.store(now, std::memory_order_relaxed); }
    void end_slice() { since_.store(never, std::memory_order_relaxed); }

   private:
    friend worker_placement;

    std::atomic<clock::time_point> since_{never};
    std::atomic<std::size_t> share_{anywhere};
    std::mutex moving_;  // Guards the next two, and the thread's affinity.
    pid_t thread_ = 0;   // Zero unless the thread is there.
    clockid_t cpu_clock_{};
  };

  worker_placement(const cpu_set& cpus, std::size_t workers) : cpus_(cpus), workers_(workers) {
    for (std::size_t cpu = 0; cpu < cpu_set::capacity; ++cpu) {
      if (cpus.contains(cpu)) numbers_.push_back(cpu);
    }
  }

  /// A worker calls this first, and `leave` last.
  worker& take() {
    worker& own = workers_[taken_++];
    const std::scoped_lock lock(own.moving_);
    own.thread_ = static_cast<pid_t>(::syscall(SYS_gettid));
    ::pthread_getcpuclockid(::pthread_self(), &own.cpu_clock_);
    return own;
  }

  static void leave(worker& own) {
    const std::scoped_lock lock(own.moving_);
    own.thread_ = 0;
  }

  /// Keeps the workers off the calling thread's CPU.
  void note_caller() {
    const auto cpu = static_cast<std::size_t>(::sched_getcpu());
    const auto found = std::lower_bound(numbers_.begin(), numbers_.end(), cpu);
    const std::size_t share = static_cast<std::size_t>(found - numbers_.begin()) % shares();
    if (callers_share_.load(std::memory_order_relaxed) != share) callers_share_ = share;
  }

  /// Moves a worker that is between slices to where it belongs.
  void settle(worker& own, bool crowded) {
    auto share = static_cast<std::size_t>(&own - workers_.data());
    if (share == callers_share_.load(std::memory_order_relaxed)) share = shares() - 1;
    if (!crowded || numbers_.size() < shares()) share = anywhere;
    if (share == own.share_.load(std::memory_order_relaxed)) return;
    const std::scoped_lock lock(own.moving_);
    own.share_ = share;
    cpus_of(share).confine_thread();
  }

  /// Brings the workers that began a slice before `deadline`, and are not running, to the calling
  /// thread's CPU. They could wait milliseconds for their own. Returns how many there are.
  int fetch_stalled(clock::time_point deadline) {
    int stalled = 0;
    for (worker& each : workers_) {
      if (each.since_.load(std::memory_order_relaxed) > deadline) continue;
      const std::unique_lock lock(each.moving_, std::try_to_lock);
      if (!lock || each.thread_ == 0 || is_running(each.cpu_clock_)) continue;
      ++stalled;
      const int cpu = ::sched_getcpu();
      if (cpu < 0 || each.share_.exchange(borrowed) == borrowed) continue;
      cpu_set here;
      here.add(static_cast<std::size_t>(cpu));
      here.confine_thread(each.thread_);
    }
    return stalled;
  }

 private:
  static constexpr clock::time_point never = clock::time_point::max();
  static constexpr std::size_t anywhere = SIZE_MAX;
  static constexpr std::size_t borrowed = SIZE_MAX - 1;

  static bool is_running(clockid_t cpu_clock) {
    std::timespec before{};
    std::timespec after{};
    ::clock_gettime(cpu_clock, &before);
    ::clock_gettime(cpu_clock, &after);
    return before.tv_nsec != after.tv_nsec;
  }

  [[nodiscard]] std::size_t shares() const { return workers_.size() + 1; }

  [[nodiscard]] cpu_set cpus_of(std::size_t share) const {
    if (share == anywhere) return cpus_;
    cpu_set part;
    for (std::size_t i = share; i < numbers_.size(); i += shares()) part.add(numbers_[i]);
    return part;
  }

  const cpu_set cpus_;
  std::vector<std::size_t> numbers_;  // Of those CPUs, in order.
  std::vector<worker> workers_;
  std::atomic<std::size_t> taken_{0};
  std::atomic<std::size_t> callers_share_{anywhere};
};

CUFERRY_DETAIL_END
