#pragma once

// Releasing and taking the GIL, also on a daemon thread while the interpreter exits.

#include <cxxabi.h>
#include <nanobind/nanobind.h>
#include <unistd.h>

namespace binding {

/// Calls a function that may take the GIL, and never returns if the interpreter is exiting by then.
///
/// Older versions of Python end such a thread with `pthread_exit`, and unwinding this module's
/// frames would abort the process. Newer ones leave the thread asleep, as this does.
template <class Function>
auto or_sleep_at_exit(const Function& function) {
  try {
    return function();
  } catch (const abi::__forced_unwind&) {
    for (;;) pause();
  }
}

/// Lets other Python threads run for as long as it exists.
class released_gil {
 public:
  released_gil() = default;
  released_gil(const released_gil&) = delete;
  released_gil& operator=(const released_gil&) = delete;
  ~released_gil() { take(); }

  /// Calls a function with the GIL. Only the thread that made this object may do so.
  template <class Function>
  void interrupt(const Function& function) const {
    struct release_again {
      ~release_again() { PyEval_SaveThread(); }
    };
    take();
    const release_again at_the_end;
    or_sleep_at_exit(function);
  }

 private:
  void take() const {
    or_sleep_at_exit([this] { PyEval_RestoreThread(state_); });
  }

  PyThreadState* state_ = PyEval_SaveThread();
};

}  // namespace binding
