#pragma once

// Turns the arguments of the C API into the types of the implementation, and checks them.

#include <cuferry/detail/call/options.hpp>
#include <cuferry/detail/cuda/trace.hpp>
#include <cuferry/detail/dispatch/completion.hpp>
#include <cuferry/detail/entry/status.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <utility>

CUFERRY_DETAIL_BEGIN

/// Gives `*pointer`, which the caller knows by `name`, or rejects a null pointer.
template <class T>
T& required(const char* call, const char* name, T* pointer) {
  if (pointer == nullptr) reject(call, text("`%s` is null", name));
  return *pointer;
}

/// Sets a result to null, as it must be if the call fails, and gives it.
template <class T>
T*& cleared(const char* call, const char* name, T** result) {
  return required(call, name, result) = nullptr;
}

/// Checks the `size` of a struct that was built with other headers than ours. A later release's may
/// be longer, as long as it asks for nothing that we don't know. No release has had a shorter one.
CUFERRY_COLD inline void check_struct_size(const char* call, const char* type, const void* given,
                                           std::size_t size, std::size_t known) {
  constexpr std::size_t most = 4 * kib;
  if (size < known || size > most) {
    reject(call, text("the size in the %s is %zu; set it to the struct's sizeof", type, size));
  }
  const auto* const bytes = static_cast<const char*>(given);
  for (std::size_t at = known; at < size; ++at) {
    // NOLINTNEXTLINE(clang-analyzer-security.ArrayBound): the caller says that it is that long
    if (bytes[at] == 0) continue;
    reject(call, text("the %s sets a member that this version of the library lacks", type));
  }
}

template <class Struct>
const Struct& checked_struct(const char* call, const char* type, const Struct& given) {
  if (given.size != sizeof given) check_struct_size(call, type, &given, given.size, sizeof given);
  return given;  // NOLINT(bugprone-return-const-ref-from-parameter): it is the C caller's struct
}

/// Fills a caller's struct of `size` bytes, which may be of an earlier or a later release.
template <class Struct>
void fill_struct(const char* call, Struct* result, std::size_t size, const Struct& values) {
  std::memset(&required(call, "result", result), 0, size);
  std::memcpy(result, &values, std::min(size, sizeof values));
}

/// What an opaque handle of the C API points to. Each handle has one such type.
template <class Handle>
struct handle_traits;

template <class Handle>
using held_t = typename handle_traits<std::remove_const_t<Handle>>::type;

template <class Handle>
held_t<Handle>* held_by(Handle* handle) {
  return reinterpret_cast<held_t<Handle>*>(const_cast<std::remove_const_t<Handle>*>(handle));
}

/// Points `handle` to a new object, made from the arguments.
template <class Handle, class... Arguments>
held_t<Handle>& make_handle(Handle*& handle, Arguments&&... arguments) {
  keep_binary_loaded();
  auto* const made = new held_t<Handle>(std::forward<Arguments>(arguments)...);
  handle = reinterpret_cast<Handle*>(made);
  return *made;
}

template <>
struct handle_traits<cuferry_transfer> {
  using type = completion;
};

template <>
struct handle_traits<cuferry_engine> {
  using type = std::shared_ptr<engine_state>;
};

inline CUstream stream_or_legacy(cudaStream_t stream) {
  return stream != nullptr ? stream : CU_STREAM_LEGACY;
}

inline call_options read_options(const char* call, const cuferry_options& given, call_mode mode) {
  constexpr std::uint32_t known_flags =
      CUFERRY_TIMED | CUFERRY_READ_NOW | CUFERRY_HUGE_PAGES | CUFERRY_LOAD_KERNELS;
  if ((given.flags & ~known_flags) != 0 || given.route < CUFERRY_ROUTE_AUTOMATIC ||
      given.route > CUFERRY_ROUTE_KERNEL || given.priority < CUFERRY_PRIORITY_BACKGROUND ||
      given.priority > CUFERRY_PRIORITY_URGENT) {
    reject(call, text("one of the options is unknown: flags %#x, route %d, priority %d",
                      given.flags, given.route, given.priority));
  }
  const auto has = [&](std::uint32_t flag) { return (given.flags & flag) != 0; };
  return {call,
          mode,
          stream_or_legacy(given.stream),
          given.engine != nullptr ? held_by(given.engine)->get() : nullptr,
          static_cast<route>(given.route),
          static_cast<priority>(given.priority),
          has(CUFERRY_HUGE_PAGES),
          has(CUFERRY_TIMED),
          has(CUFERRY_READ_NOW),
          has(CUFERRY_LOAD_KERNELS)};
}

/// Runs `body(const call_options&)` as the public call `name`, under a range for profilers.
template <class Body>
cuferry_status with_options(const char* name, const cuferry_options* given, const Body& body,
                            call_mode mode = call_mode::blocking) {
  static constexpr cuferry_options defaults{};
  return guarded(name, [&] {
    const cuferry_options& asked =
        given != nullptr ? checked_struct(name, "cuferry_options", *given) : defaults;
    if (asked.call_name != nullptr) name = asked.call_name;
    const trace_range range(asked.label != nullptr ? "%s: %s" : "%s", name, asked.label);
    body(read_options(name, asked, mode));
  });
}

/// The same for a call that is blocking unless there is a `started`. `submit` gives its completion.
template <class Submit>
cuferry_status start_transfer(const char* name, const cuferry_options* given,
                              cuferry_transfer** started, const Submit& submit) {
  if (started != nullptr) *started = nullptr;
  const auto body = [&](const call_options& options) {
    completion_ptr pending = submit(options);
    if (started == nullptr || !pending) return;
    pending->owes_outcome = true;
    *started = reinterpret_cast<cuferry_transfer*>(pending.release());
  };
  return with_options(name, given, body,
                      started != nullptr ? call_mode::async : call_mode::blocking);
}

CUFERRY_DETAIL_END
