// The functions that take the place of the driver's.
//
// A program that looks the driver's functions up gets them from our `dlsym` or from our
// `cuGetProcAddress`. One that links to libcuda gets them from `redirect_linked_calls`.

#include <array>
#include <cstddef>
#include <cstring>

#include "../request.hpp"
#include "copy_calls.hpp"
#include "describe.hpp"
#include "engine_loader.hpp"
#include "hook.hpp"

namespace run {
namespace {

/// It stops counting at `least_cost`.
template <class Call>
std::size_t total_cost(const Call& call) {
  std::size_t cost = 0;
  for (std::size_t i = 0; i < call.count && cost < least_cost; ++i) {
    cost += std::min(cost_of(call.piece_at(i)), least_cost);
  }
  return cost;
}

/// Has the engine library carry out a call, unless it is so small that `pass_on` should at once.
template <class Call, class PassOn>
CUresult intercept(const Call& call, CUstream default_stream, const PassOn& pass_on) {
  const std::size_t cost = total_cost(call);
  if (cost < least_cost_to_show.load(std::memory_order_relaxed) || call.count == 0) {
    return pass_on();
  }
  const request_handler handle = handler_for(cost);
  if (handle == nullptr) return pass_on();
  struct both {
    const Call& call;
    const PassOn& pass_on;
  } const whole{call, pass_on};
  return handle(
      {call.when.stream != nullptr ? call.when.stream : default_stream, call.when.is_async,
       cost < least_cost, call.count, &whole,
       [](const void* of, std::size_t i) { return static_cast<const both*>(of)->call.piece_at(i); },
       [](const void* of) { return static_cast<const both*>(of)->pass_on(); }});
}

void replace_if_hooked(const char* name, void** address);

// NOLINTBEGIN(bugprone-macro-parentheses, readability-non-const-*)

// Declares the function `identifier`, which takes the place of `symbol`, and its hook.
#define CUFERRY_RUN_DECLARE(identifier, symbol, parameters) \
  CUresult identifier parameters;                           \
  hook identifier##_hook{symbol, [] { return reinterpret_cast<void*>(identifier); }};

#define CUFERRY_RUN_DEFINE(identifier, symbol, default_stream, describe, parameters, arguments) \
  CUFERRY_RUN_DECLARE(identifier, symbol, parameters)                                           \
  CUresult identifier parameters {                                                              \
    const auto next = reinterpret_cast<decltype(&identifier)>(identifier##_hook.drivers());     \
    return intercept(describe arguments, default_stream, [&] { return next arguments; });       \
  }

#define CUFERRY_RUN_DEFINE_BOTH(identifier, symbol, suffix, ...)        \
  CUFERRY_RUN_DEFINE(identifier, symbol, CU_STREAM_LEGACY, __VA_ARGS__) \
  CUFERRY_RUN_DEFINE(identifier##_per_thread, symbol suffix, CU_STREAM_PER_THREAD, __VA_ARGS__)

CUFERRY_RUN_COPY_CALLS(CUFERRY_RUN_DEFINE_BOTH)

CUFERRY_RUN_DECLARE(get_proc_address_11, "cuGetProcAddress", (const char*, void**, int, cuuint64_t))
CUresult get_proc_address_11(const char* name, void** address, int version, cuuint64_t flags) {
  const auto next =
      reinterpret_cast<decltype(&get_proc_address_11)>(get_proc_address_11_hook.drivers());
  const CUresult status = next(name, address, version, flags);
  if (status == CUDA_SUCCESS) replace_if_hooked(name, address);
  return status;
}

CUFERRY_RUN_DECLARE(get_proc_address, "cuGetProcAddress_v2",
                    (const char*, void**, int, cuuint64_t, CUdriverProcAddressQueryResult*))
CUresult get_proc_address(const char* name, void** address, int version, cuuint64_t flags,
                          CUdriverProcAddressQueryResult* outcome) {
  const auto next = reinterpret_cast<decltype(&get_proc_address)>(get_proc_address_hook.drivers());
  const CUresult status = next(name, address, version, flags, outcome);
  if (status == CUDA_SUCCESS) replace_if_hooked(name, address);
  return status;
}

// NOLINTEND(bugprone-macro-parentheses, readability-non-const-*)

#define CUFERRY_RUN_LIST(identifier, ...) &identifier##_hook, &identifier##_per_thread_hook,
constexpr std::array hooks{CUFERRY_RUN_COPY_CALLS(CUFERRY_RUN_LIST) & get_proc_address_11_hook,
                           &get_proc_address_hook};

/// `cuGetProcAddress` takes a name without suffixes, which stands for several symbols with several
/// signatures. Only the address tells which one it has found.
void replace_if_hooked(const char* name, void** address) {
  const std::size_t length = std::strlen(name);
  for (hook* each : hooks) {
    if (std::strncmp(each->name, name, length) == 0 && each->replaces(*address)) {
      *address = each->replacement();
      return;
    }
  }
}

}  // namespace

hook* hook_named(const char* symbol) {
  // A sanitizer looks up `strcmp` itself while it starts, so most names must get by without it.
  if (symbol[0] != 'c' || symbol[1] != 'u') return nullptr;
  for (hook* each : hooks) {
    if (std::strcmp(each->name, symbol) == 0) return each;
  }
  return nullptr;
}

void for_each_hook(void (*visit)(hook&)) {
  for (hook* each : hooks) visit(*each);
}

}  // namespace run
