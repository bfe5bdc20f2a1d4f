#pragma once

#include <cuferry/detail/host/cpu_budget.hpp>

#include <pthread.h>
#include <sched.h>

#include <csignal>
#include <cstddef>
#include <exception>
#include <thread>
#include <vector>

CUFERRY_NAMESPACE_BEGIN
namespace detail {

/// Starts `count` threads that run `body`, or as many as the system allows. They use the process's
/// CPUs, and leave its signals to the program's own threads.
template <class Body>
std::vector<std::thread> start_threads(int count, const Body& body) {
  std::vector<std::thread> threads;
  threads.reserve(static_cast<std::size_t>(count));
  const cpu_set_t cpus = process_cpus();

  sigset_t blocked;
  sigset_t callers;
  ::sigfillset(&blocked);
  // A fault in the caller's memory must still reach the program's handler.
  for (const int fault : {SIGSEGV, SIGBUS, SIGILL, SIGFPE}) ::sigdelset(&blocked, fault);
  ::pthread_sigmask(SIG_BLOCK, &blocked, &callers);
  try {
    for (int i = 0; i < count; ++i) {
      threads.emplace_back([cpus, body] {
        ::pthread_setname_np(::pthread_self(), "cuferry");
        ::sched_setaffinity(0, sizeof cpus, &cpus);
        body();
      });
    }
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): callers manage with fewer
  }
  ::pthread_sigmask(SIG_SETMASK, &callers, nullptr);
  return threads;
}

}  // namespace detail
CUFERRY_NAMESPACE_END
