#pragma once

// How the preloaded library finds the functions that it stands in front of.

#include <atomic>

namespace run {

using dlsym_function = void* (*)(void* handle, const char* name);

/// The `dlsym` that the program would call without us: libc's, or another preloaded library's.
dlsym_function next_dlsym();

/// What `dlsym` finds, or null. Unlike that, it leaves no error for the program's next `dlerror`.
void* find_symbol(void* handle, const char* name);

/// The driver's own function of that name. Null if it has none, or is not loaded.
void* driver_symbol(const char* name);

/// One of the driver's functions, and ours that takes its place. Ours is only ever handed out
/// instead of the driver's own, so any other library that wraps that function comes before us.
///
/// It needs no initialisation at run time, because other libraries call `dlsym` before any
/// constructor has run. Thread-safe.
class hook {
 public:
  constexpr hook(const char* symbol, void* (*own)()) : name(symbol), replacement(own) {}

  /// Looks the driver's function up, unless it is known already. Null if there is none.
  void* find_drivers();

  /// The driver's function. It is known once ours has been handed out.
  [[nodiscard]] void* drivers() const { return drivers_.load(std::memory_order_acquire); }

  /// Whether a lookup that has found `address` should give our function instead.
  bool replaces(const void* address) { return address != nullptr && address == find_drivers(); }

  const char* const name;
  void* (*const replacement)();  ///< Gives the address of our function.

  /// Whether the global scope has another definition than the driver's, to which a call that is not
  /// bound yet would bind. `redirect_linked_calls` keeps it up to date.
  std::atomic<bool> is_shadowed{false};

 private:
  std::atomic<void*> drivers_{nullptr};
};

/// The hook for a symbol of the driver's library, or null if we have none.
hook* hook_named(const char* symbol);

void for_each_hook(void (*visit)(hook&));

}  // namespace run
