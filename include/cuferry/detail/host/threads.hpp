#pragma once

#include <cuferry/core/owned.hpp>
#include <cuferry/detail/host/cpu_budget.hpp>

#include <pthread.h>
#include <sched.h>

#include <csignal>
#include <cstddef>
#include <functional>
#include <new>
#include <vector>

CUFERRY_NAMESPACE_BEGIN
namespace detail {

/// Threads that use the process's CPUs, and leave its signals to the program's own threads.
/// Destruction joins them.
class thread_group {
 public:
  thread_group() = default;
  thread_group(const thread_group&) = delete;
  thread_group& operator=(const thread_group&) = delete;

  ~thread_group() {
    for (const pthread_t thread : threads_) ::pthread_join(thread, nullptr);
  }

  /// Starts `count` threads that run `body`, or as many as the system allows. There are none yet.
  CUFERRY_COLD void start(std::size_t count, const std::function<void()>& body) noexcept {
    sigset_t blocked;
    sigset_t callers;
    ::sigfillset(&blocked);
    // A fault in the caller's memory must still reach the program's handler.
    for (const int fault : {SIGSEGV, SIGBUS, SIGILL, SIGFPE}) ::sigdelset(&blocked, fault);
    ::pthread_sigmask(SIG_BLOCK, &blocked, &callers);
    std::size_t started = 0;
    try {
      threads_ = std::vector<pthread_t>(count);
      for (const cpu_set cpus = process_cpus(); started < count; ++started) {
        owned<task> given(new task{cpus, body});
        if (::pthread_create(&threads_[started], nullptr, run, given.get()) != 0) break;
        given.release();
      }
    } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): callers manage with fewer
    }
    while (threads_.size() > started) threads_.pop_back();
    ::pthread_sigmask(SIG_SETMASK, &callers, nullptr);
  }

  void detach() {
    for (const pthread_t thread : threads_) ::pthread_detach(thread);
    threads_.clear();
  }

  [[nodiscard]] std::size_t size() const { return threads_.size(); }

 private:
  struct task {
    cpu_set cpus;
    std::function<void()> body;
  };

  static void* run(void* given) noexcept {
    const owned<task> own(static_cast<task*>(given));
    ::pthread_setname_np(::pthread_self(), "cuferry");
    own->cpus.confine_this_thread();
    own->body();
    return nullptr;
  }

  std::vector<pthread_t> threads_;
};

}  // namespace detail
CUFERRY_NAMESPACE_END
