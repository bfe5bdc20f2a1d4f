#include "engine_loader.hpp"

#include <dlfcn.h>
#include <pthread.h>

#include <array>
#include <chrono>
#include <climits>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <thread>

#include "hook.hpp"

namespace run {
namespace {

using clock = std::chrono::steady_clock;

/// Loading takes a few milliseconds, unless another thread holds the dynamic loader's lock.
constexpr std::chrono::milliseconds patience{250};

std::atomic<clock::time_point> waiting_ends{
    clock::time_point()};  // It is zero until the loading begins.
std::atomic<bool> has_ended_loading{false};
std::atomic<request_handler> loaded_handler{nullptr};

void finish_loading(request_handler handler) {
  if (handler == nullptr) least_cost_to_show = SIZE_MAX;
  loaded_handler = handler;
  has_ended_loading = true;
}

void stand_aside() { finish_loading(nullptr); }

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
  const request_handler handler = reinterpret_cast<decltype(&cuferry_run_start)>(start)(
      chosen, reinterpret_cast<PFN_cuGetProcAddress_v12000>(find));
  return handler != nullptr ? handler : fail("cuferry could not start");
}

/// The loading has a thread of its own, because it needs the dynamic loader's lock. That can be
/// held by a library's constructor which waits for this very copy, or which makes it.
void start_loading(const settings& chosen) {
  static settings kept;
  kept = chosen;
  const auto load = [](void*) -> void* {
    finish_loading(load_engine(kept));
    return nullptr;
  };
  sigset_t all;
  sigset_t callers;
  ::sigfillset(&all);
  ::pthread_sigmask(SIG_BLOCK, &all, &callers);
  pthread_t loader{};
  // A forked child has neither that thread nor the engine's.
  if (::pthread_atfork(nullptr, nullptr, stand_aside) == 0 &&
      ::pthread_create(&loader, nullptr, load, nullptr) == 0) {
    ::pthread_detach(loader);
  } else {
    finish_loading(fail("no thread could be started"));
  }
  ::pthread_sigmask(SIG_SETMASK, &callers, nullptr);
}

}  // namespace

request_handler handler_for(std::size_t cost) {
  if (has_ended_loading) return loaded_handler;
  if (clock::time_point never; waiting_ends.load() == never) {
    const std::optional<settings> chosen = read_settings();
    if (!chosen || !chosen->needs_engine()) {
      stand_aside();
      return nullptr;
    }
    if (chosen->report == nullptr) least_cost_to_show = least_cost;
    if (cost < least_cost_to_show) return nullptr;
    if (waiting_ends.compare_exchange_strong(never, clock::now() + patience)) {
      start_loading(*chosen);
    }
  }
  while (!has_ended_loading && clock::now() < waiting_ends.load()) {
    std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
  return loaded_handler;
}

}  // namespace run
