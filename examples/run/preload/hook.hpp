#pragma once

// How the preloaded library finds the functions that it stands in front of.

#include <atomic>

namespace run {

using dlsym_function = void* (*)(void* handle, const char* name);

/// The `dlsym` that the program would call without us: libc's, or another preloaded library's.
dlsym_function next_dlsym();

/// The driver's own function of that name. Null if it has none, or is not loaded.
void* driver_symbol(const char* name);

/// One of the driver's functions, and ours of the same name. It needs no initialisation at run
/// time, because other libraries call `dlsym` before any constructor has run. Thread-safe.
class hook {
 public:
  constexpr hook(const char* symbol, void* (*own)()) : name(symbol), replacement(own) {}

  /// The function that the program would call without us, or null if there is none.
  void* next() {
    void* const known = next_.load(std::memory_order_acquire);
    return known != nullptr ? known : find_next();
  }

  /// Whether a lookup that has found `address` should give our function instead.
  bool replaces(const void* address);

  const char* const name;
  void* (*const replacement)();  ///< Gives the address of our function.

 private:
  void* find_next();

  std::atomic<void*> next_{nullptr};
  std::atomic<void*> drivers_{nullptr};
};

/// The hook for a symbol of the driver's library, or null if we have none.
hook* hook_named(const char* symbol);

}  // namespace run
