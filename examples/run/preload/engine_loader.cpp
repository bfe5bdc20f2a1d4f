#include "engine_loader.hpp"

#include <dlfcn.h>
#include <pthread.h>

#include <array>
#include <climits>
#include <cstdint>
#include <cstdio>
#include <cstring>

#include "hook.hpp"

namespace run {
namespace {

std::atomic<bool> has_begun_loading{false};
std::atomic<request_handler> loaded_handler{nullptr};

void stand_aside() {
  least_cost_to_show = SIZE_MAX;
  loaded_handler = nullptr;
}

request_handler fail(const char* cause) {
  std::fprintf(stderr, "cuferry-run: all copies are left to the driver: %s\n", cause);
  return nullptr;
}

/// The engine library lies beside this one.
request_handler load_engine(const settings& chosen) {
  void* const find = driver_symbol("cuGetProcAddress_v2");
  if (find == nullptr) return fail("it is older than CUDA 12");
  Dl_info self{};
  ::dladdr(&loaded_handler, &self);
  const char* const slash = std::strrchr(self.dli_fname, '/');
  const int folder = slash != nullptr ? static_cast<int>(slash + 1 - self.dli_fname) : 0;
  std::array<char, PATH_MAX> path{};
  std::snprintf(path.data(), path.size(), "%.*s%s", folder, self.dli_fname, ENGINE_LIBRARY);

  void* const engine = ::dlopen(path.data(), RTLD_NOW);
  void* const start = engine != nullptr ? next_dlsym()(engine, "cuferry_run_start") : nullptr;
  if (start == nullptr) return fail(::dlerror());  // NOLINT(concurrency-mt-unsafe)
  // A forked child has none of the engine's threads.
  if (::pthread_atfork(nullptr, nullptr, stand_aside) != 0) return fail("memory has run out");
  const request_handler handler = reinterpret_cast<decltype(&cuferry_run_start)>(start)(
      chosen, reinterpret_cast<PFN_cuGetProcAddress_v12000>(find));
  return handler != nullptr ? handler : fail("cuferry could not start");
}

}  // namespace

request_handler handler_for(std::size_t cost) {
  if (has_begun_loading) return loaded_handler;
  const std::optional<settings> chosen = read_settings();
  if (!chosen || (chosen->is_off && chosen->report == nullptr)) {
    stand_aside();
    return nullptr;
  }
  if (chosen->report == nullptr) least_cost_to_show = least_cost;
  // Waiting for the thread that loads could deadlock. This one may be in a library's constructor,
  // and then holds the lock that `dlopen` needs.
  if (cost < least_cost_to_show || has_begun_loading.exchange(true)) return nullptr;
  loaded_handler = load_engine(*chosen);
  if (loaded_handler == nullptr) stand_aside();
  return loaded_handler;
}

}  // namespace run
