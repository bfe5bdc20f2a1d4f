#include "hook.hpp"

#include <dlfcn.h>

namespace run {
namespace {

constexpr const char* driver_library = "libcuda.so.1";

/// A failed lookup of ours must not show in the program's next `dlerror`.
void* quietly(void* result) {
  if (result == nullptr) ::dlerror();  // NOLINT(concurrency-mt-unsafe): it is per thread
  return result;
}

}  // namespace

dlsym_function next_dlsym() {
  static std::atomic<dlsym_function> next{nullptr};
  if (next == nullptr) {
    // `dlvsym` needs a version, and every glibc has kept the first one of its architecture.
#ifdef __aarch64__
    const char* const first_version = "GLIBC_2.17";
#else
    const char* const first_version = "GLIBC_2.2.5";
#endif
    const auto libcs =
        reinterpret_cast<dlsym_function>(::dlvsym(RTLD_NEXT, "dlsym", first_version));
    next = reinterpret_cast<dlsym_function>(libcs(RTLD_NEXT, "dlsym"));
  }
  return next;
}

void* driver_symbol(const char* name) {
  // The handle is never closed, so the addresses that we keep stay valid.
  void* const driver = quietly(::dlopen(driver_library, RTLD_LAZY | RTLD_NOLOAD));
  return driver != nullptr ? quietly(next_dlsym()(driver, name)) : nullptr;
}

void* hook::find_next() {
  void* found = quietly(next_dlsym()(RTLD_NEXT, name));
  // The driver need not be in the global scope. It may not even be loaded, if the caller has taken
  // our function for the driver's through a weak reference.
  if (found == nullptr && quietly(::dlopen(driver_library, RTLD_LAZY)) != nullptr) {
    found = driver_symbol(name);
  }
  next_ = found;
  return found;
}

bool hook::replaces(const void* address) {
  if (drivers_ == nullptr) drivers_ = driver_symbol(name);
  // If another library stands between us and the driver, the lookup may be that library's own. It
  // must get the driver's function, or we would call each other for ever.
  return address != nullptr && address == drivers_ && address == next();
}

}  // namespace run
