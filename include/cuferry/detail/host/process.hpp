#pragma once

#include <cuferry/core/error.hpp>

#include <dlfcn.h>
#include <pthread.h>

#include <atomic>
#include <cstdlib>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <utility>

CUFERRY_NAMESPACE_BEGIN
namespace detail {

enum class process_phase { running, exiting, forked };

/// Follows the process through `exit` and `fork`, after which CUDA and our threads are gone.
class process {
 public:
  using exit_hook = std::list<std::function<void()>>::iterator;

  /// Starts following. Call it once CUDA has started, so that our exit handler runs before CUDA's.
  CUFERRY_PER_BINARY static process& watch() {
    static auto* const instance = new process;
    return *instance;
  }

  static process_phase phase() { return phase_variable().load(); }
  static bool running() { return phase() == process_phase::running; }

  static void refuse_forked_child() {
    if (phase() != process_phase::forked) return;
    throw error(std::make_error_code(std::errc::operation_not_permitted),
                "cuferry: a forked child can't use its parent's GPU; exec or spawn instead");
  }

  /// Has `action` run at exit. `phase()` has changed by then, so look at it after adding a hook.
  exit_hook add_exit_hook(std::function<void()> action) {
    const std::lock_guard lock(mutex_);
    return hooks_.insert(hooks_.end(), std::move(action));
  }

  void remove_exit_hook(exit_hook hook) {
    const std::lock_guard lock(mutex_);
    hooks_.erase(hook);
  }

 private:
  CUFERRY_PER_BINARY process() {
    // Our threads run this binary's code until the process ends, so dlclose must not unmap it.
    Dl_info binary{};
    if (::dladdr(&phase_variable(), &binary) != 0) {
      ::dlopen(binary.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
      ::dlerror();  // An executable is not found, and needs no such care.
    }
    ::pthread_atfork(nullptr, nullptr, [] { phase_variable() = process_phase::forked; });
    std::atexit([] {
      if (!running()) return;
      phase_variable() = process_phase::exiting;
      const std::lock_guard lock(watch().mutex_);
      for (const auto& hook : watch().hooks_) hook();
    });
  }

  CUFERRY_PER_BINARY static std::atomic<process_phase>& phase_variable() {
    static std::atomic<process_phase> phase{process_phase::running};
    return phase;
  }

  std::mutex mutex_;
  std::list<std::function<void()>> hooks_;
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
