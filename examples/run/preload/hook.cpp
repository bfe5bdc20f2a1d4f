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

void* find_symbol(void* handle, const char* name) { return quietly(next_dlsym()(handle, name)); }

void* driver_symbol(const char* name) {
  // The handle is never closed, so the addresses that we keep stay valid.
  void* const driver = quietly(::dlopen(driver_library, RTLD_LAZY | RTLD_NOLOAD));
  return driver != nullptr ? find_symbol(driver, name) : nullptr;
}

void* hook::find_drivers() {
  if (drivers() == nullptr) drivers_ = driver_symbol(name);
  return drivers();
}

}  // namespace run
