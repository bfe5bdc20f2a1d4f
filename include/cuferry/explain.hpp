#pragma once

#include <cuferry/detail/dispatch/plan.hpp>
#include <cuferry/detail/front/access.hpp>
#include <cuferry/detail/shapes/contiguous.hpp>
#include <cuferry/detail/shapes/validate.hpp>
#include <cuferry/policy.hpp>
#include <cuferry/route.hpp>

#include <cstddef>

CUFERRY_NAMESPACE_BEGIN

namespace detail {

CUFERRY_PER_BINARY inline explanation explain_copy(const char* call, const segment& copy,
                                                   const call_options& how) {
  if (copy.bytes == 0) return {route::dma, false, 0, "there is nothing to copy"};
  validated(call, copy);
  const memory_info to = inspect(copy.dst, copy.bytes);
  const memory_info from = inspect(copy.src, copy.bytes);
  const call_context where(call, how, mode::blocking, devices_of(to, from), has_pageable(to, from));
  const contiguous_shape what(where, to, from);
  const decision plan = decide(where, what, true);
  return {plan.via, plan.method == copy_method::staged && what.local,
          copy.bytes > plan.yield_bytes ? plan.yield_bytes : 0, plan.reason};
}

}  // namespace detail

/// Tells how `memcpy` would run now, and why, without copying or waiting for the stream.
///
/// `memcpy_async` differs only on a busy stream, where it stages every pageable copy. The answer
/// changes with the load on the CPUs and, for an urgent copy, with the traffic.
/// @throws error for bad input, as `memcpy` does.
[[nodiscard]] CUFERRY_PER_BINARY inline explanation explain(void* dst, const void* src,
                                                            std::size_t bytes,
                                                            const policy& how = {}) {
  return detail::with_errors_only("explain", [&] {
    return detail::explain_copy("explain", {dst, src, bytes}, detail::access::inner(how));
  });
}

CUFERRY_NAMESPACE_END
