#pragma once

#include <cuferry/core/route.hpp>
#include <cuferry/detail/access.hpp>
#include <cuferry/detail/pipeline/decision.hpp>
#include <cuferry/detail/pipeline/flat_cargo.hpp>
#include <cuferry/detail/plan/validate.hpp>
#include <cuferry/policy.hpp>

#include <cstddef>

CUFERRY_NAMESPACE_BEGIN

/// Tells how `memcpy` would run now, and why, without copying or waiting for the stream.
///
/// `memcpy_async` differs only for small pageable copies, which it always stages. The answer for an
/// urgent copy changes with the traffic.
/// @throws error for bad input, as `memcpy` does.
[[nodiscard]] CUFERRY_PER_BINARY inline explanation explain(void* dst, const void* src,
                                                            std::size_t bytes,
                                                            const policy& how = {}) {
  if (bytes == 0) return {route::dma, false, 0, "there is nothing to copy"};
  detail::validated("explain", {dst, src, bytes});
  const detail::memory_info to = detail::inspect(dst, bytes);
  const detail::memory_info from = detail::inspect(src, bytes);
  const detail::venue where("explain", detail::access::inner(how), detail::mode::blocking,
                            detail::device_of(to, from), detail::has_pageable(to, from));
  const detail::flat_cargo load(where, to, from);
  const detail::decision plan = detail::decide(where, load);
  return {plan.via, plan.way_there == detail::path::staged && load.local,
          bytes > plan.yield_bytes ? plan.yield_bytes : 0, plan.reason};
}

CUFERRY_NAMESPACE_END
