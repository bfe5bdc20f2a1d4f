#pragma once

#include <cuferry/detail/common/failure.hpp>
#include <cuferry/detail/os/per_process.hpp>

#include <cxxabi.h>
#include <dlfcn.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>

CUFERRY_DETAIL_BEGIN

enum class process_phase { running, exiting, forked };

/// The longest that exit waits while no copy makes progress.
inline constexpr std::chrono::seconds exit_patience{1};

/// Keeps `dlclose` from unmapping this binary. Our threads and handlers run its code to the end,
/// and so do the C++ handles that it has given to other binaries.
inline void keep_binary_loaded() {
  static std::atomic<bool> is_kept{false};
  if (is_kept) return;
  Dl_info binary{};
  if (::dladdr(&is_kept, &binary) != 0) {
    ::dlopen(binary.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
  }
  is_kept = true;
  // An executable is not found, and needs no such care.
  ::dlerror();  // NOLINT(concurrency-mt-unsafe)
}

/// Follows the process through `exit` and `fork`, after which CUDA and our threads can't be used.
/// Whatever has work in flight adds an exit hook, from any thread. The exiting thread waits for
/// that work through the hooks, and then stops what is left.
///
/// Each binary (an executable or a shared library) has one such object, because its exit handler
/// must run before that of its own CUDA runtime.
class process {
 public:
  /// How some work stands as the process exits.
  struct exit_state {
    bool pending = false;
    bool awaited = false;        ///< Exit waits for this work however long it takes.
    std::uint64_t progress = 0;  ///< Any number that changes as the work gets on.
  };

  struct exit_actions {
    /// Tells how the work stands. `first` is set when a wait begins, and later calls tell only of
    /// the work that existed then.
    std::function<exit_state(bool first)> look;
    std::function<void()> stop;
  };

  struct hook_entry {
    exit_actions actions;
    process* owner;
    bool is_awaited = false;  ///< The hook existed when the exit began to wait.
    bool has_stopped = false;
  };
  using exit_hook = std::list<hook_entry>::iterator;

  /// Makes a forked child know that it is one. Call it before anything that a child could inherit
  /// half done, such as starting CUDA.
  CUFERRY_COLD static void watch_forks() {
    keep_binary_loaded();
    if (per_process().watches_forks) return;
    require(::pthread_atfork(nullptr, nullptr, [] { per_process().is_forked_child = true; }));
    per_process().watches_forks = true;
  }

  /// Returns the one object, and installs its exit handler on the first call. Call it once CUDA has
  /// started: exit handlers run latest first, and ours must run before CUDA's.
  static process& watch() {
    static auto* const instance = new process;
    return *instance;
  }

  /// Lets transfers finish before static objects are destroyed, if the main thread calls `exit`. A
  /// static buffer that was constructed after our exit handler was installed is destroyed before
  /// that handler runs. But the exiting thread's thread-local variables are destroyed earlier
  /// still, so the destructor of one of them does the waiting. Each `Site` adds such a variable.
  template <class Site>
  static bool watch_main_thread() {
    struct sentinel {
      ~sentinel() {
        process* const watched = this_binary().instance;
        if (watched == nullptr || !running()) return;
        watched->settle_or_stop();
      }
    };
    // Making the variable takes the dynamic loader's lock, which other threads are spared.
    thread_local const bool is_main = ::syscall(SYS_gettid) == ::getpid();
    if (!is_main) return false;
    thread_local const sentinel instance;
    return true;
  }

  /// Makes exit wait for transfers before it destroys any static object that exists by now,
  /// whichever thread calls `exit`. This call walks over all exit handlers, so it is only for work
  /// that no handle's destructor waits for in time: saves and detached copies.
  void settle_before_present_statics() {
    thread_local bool is_replacing = false;
    const auto handler = [](void* self) {
      if (!is_replacing && running()) static_cast<process*>(self)->settle_or_stop();
    };
    // Exit handlers run latest first, so ours is removed and registered again. `__cxa_finalize`
    // removes only the handlers that were registered with `this` as their last argument. It also
    // runs them, which `is_replacing` makes harmless.
    is_replacing = true;
    abi::__cxa_finalize(this);
    is_replacing = false;
    require(abi::__cxa_atexit(handler, this, this));
  }

  /// While this is above zero, an exit with status 0 becomes one with `EXIT_FAILURE`.
  std::atomic<int> lost_saves{0};

  static process_phase phase() { return phase_of(this_binary().is_exiting); }
  static bool running() { return phase() == process_phase::running; }

  static void refuse_forked_child(process_phase now = phase()) {
    if (now == process_phase::forked) fail_as_child();
  }

  /// `phase()` as the binary that made this object sees it. The caller may be in another binary,
  /// which never installed its handlers and so has a stale `phase()`.
  [[nodiscard]] process_phase own_phase() const { return phase_of(is_exiting_); }

  /// Has `actions.stop` run at exit. The phase changes before the hooks run, so a caller that
  /// checks `phase()` after adding its hook either sees the exit or has the hook run.
  CUFERRY_COLD exit_hook add_exit_hook(exit_actions actions) {
    const std::scoped_lock lock(hooks_.mutex);
    return hooks_.all.insert(hooks_.all.end(), {std::move(actions), this});
  }

  void remove_exit_hook(exit_hook hook) {
    const std::scoped_lock lock(hooks_.mutex);
    hooks_.all.erase(hook);
  }

 private:
  [[noreturn]] CUFERRY_COLD static void fail_as_child() {
    throw error(std::make_error_code(std::errc::operation_not_permitted),
                "cuferry: a forked child can't use its parent's GPU; exec or spawn instead");
  }

  static process_phase phase_of(bool is_exiting) {
    if (per_process().is_forked_child) return process_phase::forked;
    return is_exiting ? process_phase::exiting : process_phase::running;
  }

  static void require(int status) {
    if (status != 0) throw std::bad_alloc();
  }

  CUFERRY_COLD process() {
    const auto handler = [](int status, void* argument) {
      auto& self = *static_cast<process*>(argument);
      if (running()) self.stop(!self.settle());
      // If `exit` is called again from a handler, glibc runs the remaining handlers and then exits
      // with the later status.
      if (status == 0 && self.lost_saves > 0 && phase() != process_phase::forked) {
        std::exit(EXIT_FAILURE);  // NOLINT(concurrency-mt-unsafe)
      }
    };
    spare_error();  // It is made now, while there is memory.
    require(::on_exit(handler, this));
    this_binary().instance = this;
  }

  /// Waits until no work is pending, and returns true. Returns false once no work has made progress
  /// for `exit_patience`, unless some of it is `awaited`.
  CUFERRY_COLD bool settle() {
    using clock = std::chrono::steady_clock;
    auto deadline = clock::now() + exit_patience;
    std::uint64_t seen = 0;
    for (bool first = true;; first = false) {
      const exit_state all = look_at_all(first);
      if (!all.pending) return true;
      if (std::exchange(seen, all.progress) != all.progress || all.awaited) {
        deadline = clock::now() + exit_patience;
      }
      if (clock::now() > deadline) return false;
      std::this_thread::sleep_for(std::chrono::microseconds(500));
    }
  }

  /// Sums up the state of all hooks that existed at the first look. The lock is released between
  /// two looks, because other threads may have to add or remove hooks before they release a stream.
  CUFERRY_COLD exit_state look_at_all(bool first) {
    const std::scoped_lock lock(hooks_.mutex);
    exit_state all;
    for (hook_entry& hook : hooks_.all) {
      hook.is_awaited = hook.is_awaited || first;
      if (!hook.is_awaited || hook.has_stopped) continue;
      const exit_state each = hook.actions.look(first);
      all = {all.pending || each.pending, all.awaited || each.awaited,
             all.progress + each.progress};
    }
    return all;
  }

  /// Waits for pending work, and stops it if it can't finish, because it must let go of static
  /// buffers before those are destroyed.
  CUFERRY_COLD void settle_or_stop() {
    if (!settle()) stop(true);
  }

  /// Marks the process as exiting, and runs the `stop` actions of this binary's hooks, or of those
  /// of `every_binary`. A caller that has given up waiting must stop them all: a copy that is cut
  /// short leaves wrong bytes, which another binary's work on that stream could go on to save.
  CUFERRY_COLD void stop(bool every_binary) {
    is_exiting_ = true;
    const std::scoped_lock lock(hooks_.mutex);
    for (const hook_entry& hook : hooks_.all) {
      if (every_binary) hook.owner->is_exiting_ = true;
    }
    for (hook_entry& hook : hooks_.all) {
      if ((every_binary || hook.owner == this) && !std::exchange(hook.has_stopped, true)) {
        hook.actions.stop();
      }
    }
  }

  /// All binaries share one list of hooks, because one binary's work can be queued behind another's
  /// on a stream.
  struct exit_hooks {
    // Guards `all`, and is held while a hook runs. It is recursive because a hook can call
    // `config::on_error`, which may call cuferry.
    std::recursive_mutex mutex;
    std::list<hook_entry> all;
  };

  /// It needs no initialisation at run time, and so no guard that a fork could leave locked.
  struct globals {
    std::atomic<bool> is_exiting{false};
    std::atomic<process*> instance{nullptr};
  };

  static globals& this_binary() {
    static globals all;
    return all;
  }

  std::atomic<bool>& is_exiting_ = this_binary().is_exiting;
  exit_hooks& hooks_ = made_once<exit_hooks>(per_process().exit_hooks);
};

/// Watches the main thread from the start, in case it exits without ever having called cuferry.
inline const bool main_thread_watched = process::watch_main_thread<process>();

/// Deletes an object whose destructor needs CUDA or our threads, and leaks it once they are gone.
struct delete_while_running {
  template <class T>
  void operator()(T* object) const {
    if (process::running()) delete object;
  }
};

template <class T>
using live_ptr = std::unique_ptr<T, delete_while_running>;

template <class T>
std::shared_ptr<T> share_while_running(T* object) {
  return {object, delete_while_running()};
}

CUFERRY_DETAIL_END
