#pragma once

// What every public transfer does around its own `submit(call, arguments..., options, mode)`.

#include <cuferry/detail/call/options.hpp>
#include <cuferry/detail/cuda/trace.hpp>
#include <cuferry/detail/front/access.hpp>
#include <cuferry/error.hpp>
#include <cuferry/policy.hpp>
#include <cuferry/transfer.hpp>

CUFERRY_NAMESPACE_BEGIN
namespace detail {

template <class Submit, class... Arguments>
CUFERRY_PER_BINARY auto run_call(const char* call, const call_options& how, mode wait,
                                 Submit& submit, Arguments&... arguments) {
  const trace_range range(how.label != nullptr ? "%s: %s" : "%s", call, how.label);
  return with_errors_only(call, [&] { return submit(call, arguments..., how, wait); });
}

template <class Submit, class... Arguments>
CUFERRY_PER_BINARY auto call_blocking(const char* call, const policy& how, Submit&& submit,
                                      Arguments&&... arguments) {
  return run_call(call, access::inner(how), mode::blocking, submit, arguments...);
}

template <class Submit, class... Arguments>
CUFERRY_PER_BINARY transfer call_async(const char* call, const policy& how, Submit&& submit,
                                       Arguments&&... arguments) {
  return access::wrap<transfer>(
      run_call(call, access::inner(how), mode::async, submit, arguments...));
}

}  // namespace detail
CUFERRY_NAMESPACE_END
