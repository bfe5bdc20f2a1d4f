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

/// Decides on which CPUs a pool's workers run while other threads crowd the CPUs. Workers use it to
/// move themselves, and callers use it to report their own CPU and to fetch stalled workers.
///
/// With no CPU idle, Linux wakes a thread on its waker's CPU, so workers would take turns with each
/// other and with the caller. This class therefore divides the CPUs into *shares*, one for each
/// worker and one spare. Each worker keeps to its own share, except that the worker whose share
/// holds the caller's CPU moves to the spare one.
class worker_placement {
 public:
  using clock = backoff::clock;

  /// One worker's state. Only that worker calls the two methods, but waiting callers inspect the
  /// state in `fetch_stalled`.
  class alignas(cache_line) worker {
   public:
    void begin_slice(clock::time_point now) { since_.store(now, std::memory_order_relaxed); }
    void end_slice() { since_.store(never, std::memory_order_relaxed); }

   private:
    friend worker_placement;

    std::atomic<clock::time_point> since_{never};  // When the current slice began, if in one.
    std::atomic<std::size_t> share_{anywhere};     // A share's number, `anywhere` or `borrowed`.
    std::mutex moving_;  // Guards `thread_`, `cpu_clock_` and the thread's CPU affinity.
    pid_t thread_ = 0;   // Zero before `take` and after `leave`.
    clockid_t cpu_clock_{};
  };

  worker_placement(const cpu_set& cpus, std::size_t workers) : cpus_(cpus), workers_(workers) {
    for (std::size_t cpu = 0; cpu < cpu_set::capacity; ++cpu) {
      if (cpus.contains(cpu)) numbers_.push_back(cpu);
    }
  }

  /// Gives the calling worker its state. A worker calls this when it starts, and `leave` before it
  /// ends.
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

  /// Notes which share holds the calling thread's CPU, so that `settle` keeps workers out of it.
  void note_caller() {
    const auto cpu = static_cast<std::size_t>(::sched_getcpu());
    const auto found = std::lower_bound(numbers_.begin(), numbers_.end(), cpu);
    const std::size_t share = static_cast<std::size_t>(found - numbers_.begin()) % shares();
    if (callers_share_.load(std::memory_order_relaxed) != share) callers_share_ = share;
  }

  /// Confines the calling worker to its share if the CPUs are `crowded` and there are enough of
  /// them for all shares, and otherwise lets it run anywhere. A worker calls this between slices.
  void settle(worker& own, bool crowded) {
    auto share = static_cast<std::size_t>(&own - workers_.data());
    if (share == callers_share_.load(std::memory_order_relaxed)) share = shares() - 1;
    if (!crowded || numbers_.size() < shares()) share = anywhere;
    if (share == own.share_.load(std::memory_order_relaxed)) return;
    const std::scoped_lock lock(own.moving_);
    own.share_ = share;
    cpus_of(share).confine_thread();
  }

  /// Moves stalled workers to the calling thread's CPU, because they could wait milliseconds to get
  /// their own CPU back. A worker is stalled if it is in a slice that began before `deadline`, and
  /// is not running. Returns how many workers are stalled.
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
  /// The share of a worker that `fetch_stalled` has moved. Its next `settle` moves it back.
  static constexpr std::size_t borrowed = SIZE_MAX - 1;

  /// A thread's CPU clock advances between two readings only if the thread is on a CPU.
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
  std::vector<std::size_t> numbers_;  // The numbers of the CPUs in `cpus_`, in ascending order.
  std::vector<worker> workers_;
  std::atomic<std::size_t> taken_{0};
  std::atomic<std::size_t> callers_share_{anywhere};
};

CUFERRY_DETAIL_END
