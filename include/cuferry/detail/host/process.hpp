#pragma once

#include <cuferry/core/error.hpp>
#include <cuferry/core/owned.hpp>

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
    std::function<bool()>
        settle;  ///< Lets work finish, and tells whether it did. It may run again.
    std::function<void()> stop;
  };
  using exit_hook = std::list<exit_actions>::iterator;

  /// Comes before anything that a child could inherit half done, such as starting CUDA.
  CUFERRY_COLD static void watch_forks() {
    if (shared().watches_forks) return;
    require(::pthread_atfork(nullptr, nullptr, [] { shared().phase = process_phase::forked; }));
    shared().watches_forks = true;
  }

  /// Starts following. Call it once CUDA has started, so that our exit handler runs before CUDA's.
  static process& watch() {
    static auto* const instance = new process;
    return *instance;
  }

  /// Static buffers that are younger than the exit handler die before it runs. But the exiting
  /// thread's own variables die before them, which gives transfers a chance to finish first. Each
  /// `Site` adds such a variable.
  template <class Site>
  static bool watch_main_thread() {
    struct sentinel {
      ~sentinel() {
        process* const watched = shared().instance;
        if (watched == nullptr || !running() || ::syscall(SYS_gettid) != ::getpid()) return;
        if (!watched->settle()) watched->stop();
      }
    };
    thread_local const sentinel instance;
    return true;
  }

  static process_phase phase() { return shared().phase; }
  static bool running() { return phase() == process_phase::running; }

  static void refuse_forked_child(process_phase now = phase()) {
    if (now == process_phase::forked) fail_as_child();
  }

  /// `phase()` as the binary that made this sees it. Another may never have started following.
  [[nodiscard]] process_phase own_phase() const { return own_phase_; }

  /// Returns the error that `make()` does, or a general one if there is no memory for that.
  template <class Make>
  static error surely(const Make& make) {
    try {
      return make();
    } catch (const std::bad_alloc&) {
      return watch().spare_error_;
    }
  }

  /// Has `actions.stop` run at exit. `phase()` has changed by then, so look at it afterwards.
  CUFERRY_COLD exit_hook add_exit_hook(exit_actions actions) {
    const std::scoped_lock lock(mutex_);
    return hooks_.insert(hooks_.end(), std::move(actions));
  }

  void remove_exit_hook(exit_hook hook) {
    const std::scoped_lock lock(mutex_);
    hooks_.erase(hook);
  }

 private:
  [[noreturn]] CUFERRY_COLD static void fail_as_child() {
    throw error(std::make_error_code(std::errc::operation_not_permitted),
                "cuferry: a forked child can't use its parent's GPU; exec or spawn instead");
  }

  static void require(int status) {
    if (status != 0) throw std::bad_alloc();
  }

  CUFERRY_COLD process() {
    require(std::atexit([] {
      if (!running()) return;
      watch().settle();
      watch().stop();
    }));
    shared().instance = this;
  }

  CUFERRY_COLD bool settle() {
    const std::scoped_lock lock(mutex_);
    bool settled = true;
    for (const exit_actions& hook : hooks_) settled = hook.settle() && settled;
    return settled;
  }

  CUFERRY_COLD void stop() {
    shared().phase = process_phase::exiting;
    const std::scoped_lock lock(mutex_);
    for (const exit_actions& hook : hooks_) hook.stop();
  }

  /// It needs no initialisation at run time, and so no guard that a fork could leave locked.
  struct globals {
    std::atomic<process_phase> phase{process_phase::running};
    std::atomic<bool> watches_forks{false};
    std::atomic<process*> instance{nullptr};
  };

  static globals& shared() {
    static globals all;
    return all;
  }

  const std::atomic<process_phase>& own_phase_ = shared().phase;
  const error spare_error_{std::make_error_code(std::errc::not_enough_memory),
                           "cuferry: a transfer failed, and there was no memory to tell why"};
  std::recursive_mutex mutex_;  // A hook can get to `config::on_error`, which may call cuferry.
  std::list<exit_actions> hooks_;
};

/// For a main thread that leaves all the copying to others.
inline const bool main_thread_watched = process::watch_main_thread<process>();

/// Deletes an object whose destructor needs CUDA or our threads, and leaks it once they are gone.
struct delete_while_running {
  template <class T>
  void operator()(T* object) const {
    if (allowed && process::running()) delete object;
  }

  bool allowed = true;  ///< False where the binary that made the object knows better.
};

template <class T>
using live_ptr = owned<T, delete_while_running>;

/// `call` names the public constructor in errors.
template <class T, class... Arguments>
std::shared_ptr<T> make_live(const char* call, const Arguments&... arguments) {
  return with_errors_only(call, [&] { return share<delete_while_running>(new T(arguments...)); });
}

}  // namespace detail
CUFERRY_NAMESPACE_END
