#pragma once

// How the public calls reach the C API.

#include <cuferry/engine.hpp>
#include <cuferry/policy.hpp>
#include <cuferry/status.hpp>
#include <cuferry/transfer.hpp>

#include <exception>

CUFERRY_DETAIL_BEGIN

inline constexpr transfer_functions own_transfer_functions{
    cuferry_transfer_wait_for, cuferry_transfer_ready, cuferry_transfer_detach,
    cuferry_transfer_release, throw_on_error};

/// The C options for the public call `name`.
inline cuferry_options options_for(const char* name, const policy& how) {
  cuferry_options options = how.options();
  options.call_name = name;
  return options;
}

// Each of these runs a function of the C API whose last two parameters are the options and the
// transfer, as the public call `name`.

struct blocking_call {
  template <class Function, class... Arguments>
  void operator()(Function function, Arguments... arguments) const {
    const cuferry_options options = options_for(name, how);
    throw_on_error(function(arguments..., &options, nullptr));
  }

  const char* name;
  const policy& how;
};

struct async_call {
  template <class Function, class... Arguments>
  transfer operator()(Function function, Arguments... arguments) const {
    const cuferry_options options = options_for(name, how);
    // Waiting ends a transfer, so from then on its failure must not be lost for want of memory.
    with_errors_only(name, [] { spare_error(); });
    cuferry_transfer* started = nullptr;
    throw_on_error(function(arguments..., &options, &started));
    return {started, own_transfer_functions};
  }

  const char* name;
  const policy& how;
};

/// Lets the C API call `function`, and carries what that throws back around the C API.
template <class Function>
struct callback {
  /// `user` points to the callback.
  template <class... Arguments>
  static int run(void* user, Arguments... arguments) {
    callback& self = *static_cast<callback*>(user);
    try {
      self.function(arguments...);
      return 0;
    } catch (...) {
      self.thrown = std::current_exception();
      if (!self.thrown) throw;  // The thread is being cancelled, and must go on unwinding.
      return 1;
    }
  }

  /// Takes the status of the call that was given the callback.
  void finish(cuferry_status status) const {
    if (thrown) std::rethrow_exception(thrown);
    throw_on_error(status);
  }

  Function function;
  std::exception_ptr thrown{};
};

template <class Function>
callback(Function) -> callback<Function>;

CUFERRY_DETAIL_END
