#pragma once

#include <cuferry/core/error.hpp>

#include <dlfcn.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <utility>

CUFERRY_NAMESPACE_BEGIN
namespace detail {

enum class process_phase { running, exiting, forked };

/// The longest that exit waits for a transfer which makes no progress.
inline constexpr std::chrono::seconds exit_patience{1};

/// Our threads and handlers run this binary's code to the end, so `dlclose` must not unmap it.
CUFERRY_PER_BINARY inline void keep_binary_loaded() {
  static const char inside = 0;
  Dl_info binary{};
  if (::dladdr(&inside, &binary) == 0) return;
  ::dlopen(binary.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
  // An executable is not found, and needs no such care.
  ::dlerror();  // NOLINT(concurrency-mt-unsafe)
}

/// Follows the process through `exit` and `fork`, after which CUDA and our threads are gone.
/// Binaries that share their inline functions share this too.
class process {
 public:
  struct exit_actions {
    std::function<void()> settle;  ///< Lets work finish. It may run twice.
    std::function<void()> stop;
  };
  using exit_hook = std::list<exit_actions>::iterator;

  /// Starts following. Call it once CUDA has started, so that our exit handler runs before CUDA's.
  static process& watch() {
    static auto* const instance = new process;
    return *instance;
  }

  /// Static buffers that are younger than the exit handler die before it runs. But the exiting
  /// thread's own variables die before them, which gives transfers a chance to finish first.
  static void watch_main_thread() {
    struct sentinel {
      ~sentinel() {
        if (running() && ::syscall(SYS_gettid) == ::getpid())
          watch().run_hooks(&exit_actions::settle);
      }
    };
    thread_local const sentinel instance;
  }

  static process_phase phase() { return phase_variable().load(); }
  static bool running() { return phase() == process_phase::running; }

  static void refuse_forked_child() {
    if (phase() != process_phase::forked) return;
    throw error(std::make_error_code(std::errc::operation_not_permitted),
                "cuferry: a forked child can't use its parent's GPU; exec or spawn instead");
  }

  /// Has `actions.stop` run at exit. `phase()` has changed by then, so look at it afterwards.
  exit_hook add_exit_hook(exit_actions actions) {
    const std::scoped_lock lock(mutex_);
    return hooks_.insert(hooks_.end(), std::move(actions));
  }

  void remove_exit_hook(exit_hook hook) {
    const std::scoped_lock lock(mutex_);
    hooks_.erase(hook);
  }

 private:
  process() {
    ::pthread_atfork(nullptr, nullptr, [] { phase_variable() = process_phase::forked; });
    std::atexit([] {
      if (!running()) return;
      watch().run_hooks(&exit_actions::settle);
      phase_variable() = process_phase::exiting;
      watch().run_hooks(&exit_actions::stop);
    });
  }

  void run_hooks(std::function<void()> exit_actions::* stage) {
    const std::scoped_lock lock(mutex_);
    for (const exit_actions& hook : hooks_) (hook.*stage)();
  }

  static std::atomic<process_phase>& phase_variable() {
    static std::atomic<process_phase> phase{process_phase::running};
    return phase;
  }

  std::mutex mutex_;
  std::list<exit_actions> hooks_;
};

/// Deletes an object whose destructor needs CUDA or our threads, and leaks it once they are gone.
struct delete_while_running {
  template <class T>
  void operator()(T* object) const {
    if (process::running()) delete object;
  }
};

template <class T>
using live_ptr = std::unique_ptr<T, delete_while_running>;

}  // namespace detail
CUFERRY_NAMESPACE_END
