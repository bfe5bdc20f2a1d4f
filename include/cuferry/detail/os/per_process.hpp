#pragma once

// What all the executables and shared libraries of a process must agree on, although each has an
// implementation of its own. For example, a load in one must follow an earlier save in another.

#include <cuferry/detail/common/macros.hpp>

#include <atomic>
#include <memory>

CUFERRY_DETAIL_BEGIN

/// It needs no initialisation at run time, and so no guard that a fork could leave locked.
struct process_globals {
  std::atomic<bool> watches_forks{false};
  std::atomic<bool> is_forked_child{false};
  // Each of these is null, or points to an object that `made_once` has put there.
  std::atomic<void*> exit_hooks{nullptr};
  std::atomic<void*> file_calls{nullptr};
  std::atomic<void*> kept_descriptors{nullptr};
  std::atomic<void*> pending_downloads{nullptr};
};

// The dynamic linker merges all definitions of this one symbol. It has a C name so that
// libcuferry.so, which exports nothing else of C++, can take part.
extern "C" {
CUFERRY_PER_PROCESS inline process_globals cuferry_process_v0_1;
}

inline process_globals& per_process() { return cuferry_process_v0_1; }

/// Gives the `T` that `place` points to, and makes it on first need. It is never destroyed.
template <class T>
T& made_once(std::atomic<void*>& place) {
  void* found = place;
  if (found == nullptr) {
    auto made = std::make_unique<T>();
    if (place.compare_exchange_strong(found, made.get())) found = made.release();
  }
  return *static_cast<T*>(found);
}

CUFERRY_DETAIL_END
