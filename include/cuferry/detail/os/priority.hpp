#pragma once

// How Linux's scheduler treats our threads.

#include <cuferry/detail/common/macros.hpp>

#include <sched.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <chrono>
#include <cstdint>
#include <initializer_list>

CUFERRY_DETAIL_BEGIN

/// A thread's nice value. A `SCHED_IDLE` thread, which runs only on an idle CPU, counts as one
/// above the highest value. A `thread` of zero means the calling thread.
inline int niceness_of(pid_t thread) {
  constexpr int idle_class = 20;
  if (::sched_getscheduler(thread) == SCHED_IDLE) return idle_class;
  return ::getpriority(PRIO_PROCESS, static_cast<id_t>(thread));
}

/// Gives the calling thread the main thread's priority instead of its creator's, but never a
/// real-time one. Without privileges, Linux lets a thread only lower its priority.
///
/// A thread with a short time `slice` runs sooner when it wakes on a busy CPU, from Linux 6.12 on.
/// Zero keeps the usual one.
inline void take_process_priority(std::chrono::nanoseconds slice) {
  // Linux's `sched_attr`, which the C library declares only from glibc 2.41 on.
  struct {
    std::uint32_t size;
    std::uint32_t policy;
    std::uint64_t flags;
    std::int32_t nice;
    std::uint32_t priority;
    std::uint64_t runtime;
    std::uint64_t deadline;
    std::uint64_t period;
  } wanted{};
  wanted.size = sizeof wanted;
  wanted.policy = ::sched_getscheduler(::getpid()) == SCHED_IDLE ? SCHED_IDLE : SCHED_OTHER;
  wanted.runtime = static_cast<std::uint64_t>(slice.count());
  // If the main thread's nice value is refused, the thread keeps its own and sets only the rest.
  for (const pid_t like : {::getpid(), 0}) {
    wanted.nice = ::getpriority(PRIO_PROCESS, static_cast<id_t>(like));
    if (::syscall(SYS_sched_setattr, 0, &wanted, 0U) == 0) return;
  }
}

/// How often the calling thread has had its CPU taken away while it could have gone on running.
inline long times_preempted() {
  rusage usage{};
  ::getrusage(RUSAGE_THREAD, &usage);
  return usage.ru_nivcsw;
}

CUFERRY_DETAIL_END
