#pragma once

#include <cuferry/detail/machine/cpu_budget.hpp>
#include <cuferry/detail/os/priority.hpp>

#include <pthread.h>
#include <sched.h>

#include <csignal>
#include <cstddef>
#include <functional>
#include <memory>
#include <new>
#include <vector>

CUFERRY_DETAIL_BEGIN

/// Starts and owns some of cuferry's threads. They get the process's CPUs and priority, not those
/// of the thread that starts them. They also block signals, so that those go to the program's own
/// threads. Destruction joins them.
class thread_group {
 public:
  thread_group() = default;
  thread_group(const thread_group&) = delete;
  thread_group& operator=(const thread_group&) = delete;

  ~thread_group() { join(); }

  /// Starts `count` threads that run `body`, or as many as the system allows. The group must be
  /// empty.
  CUFERRY_COLD void start(std::size_t count, const std::function<void()>& body) noexcept {
    if (count == 0) return;
    sigset_t blocked;
    sigset_t callers;
    ::sigfillset(&blocked);
    // A fault in the caller's memory must still reach the program's handler.
    for (const int fault : {SIGSEGV, SIGBUS, SIGILL, SIGFPE}) ::sigdelset(&blocked, fault);
    ::pthread_sigmask(SIG_BLOCK, &blocked, &callers);
    pthread_attr_t placed;
    ::pthread_attr_init(&placed);
    std::size_t started = 0;
    try {
      threads_ = std::vector<pthread_t>(count);
      process_cpus().confine(placed);
      for (; started < count; ++started) {
        auto given = std::make_unique<task>(body);
        if (::pthread_create(&threads_[started], &placed, run, given.get()) != 0) break;
        given.release();  // NOLINT(bugprone-unused-return-value): the thread owns it now
      }
    } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): callers manage with fewer
    }
    ::pthread_attr_destroy(&placed);
    while (threads_.size() > started) threads_.pop_back();
    ::pthread_sigmask(SIG_SETMASK, &callers, nullptr);
  }

  void join() {
    for (const pthread_t thread : threads_) ::pthread_join(thread, nullptr);
    threads_.clear();
  }

  void detach() {
    for (const pthread_t thread : threads_) ::pthread_detach(thread);
    threads_.clear();
  }

  [[nodiscard]] std::size_t size() const { return threads_.size(); }

 private:
  using task = std::function<void()>;

  static void* run(void* given) noexcept {
    const std::unique_ptr<task> own(static_cast<task*>(given));
    ::pthread_setname_np(::pthread_self(), own_thread_name);
    take_process_priority({});
    (*own)();
    return nullptr;
  }

  std::vector<pthread_t> threads_;
};

CUFERRY_DETAIL_END
