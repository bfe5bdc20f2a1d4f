#pragma once

#include <cuferry/detail/front/call.hpp>
#include <cuferry/policy.hpp>
#include <cuferry/route.hpp>

#include <cstddef>

CUFERRY_NAMESPACE_BEGIN

/// Tells how `memcpy` would run now, and why, without copying or waiting for the stream.
///
/// `memcpy_async` differs only on a busy stream, where it stages every pageable copy. The answer
/// changes with the load on the CPUs and, for an urgent copy, with the traffic.
/// @throws error for bad input, as `memcpy` does.
[[nodiscard]] CUFERRY_PER_BINARY inline explanation explain(void* dst, const void* src,
                                                            std::size_t bytes,
                                                            const policy& how = {}) {
  const cuferry_options options = how.options();
  cuferry_explanation found{};
  throw_on_error(cuferry_explain(dst, src, bytes, &options, &found, sizeof found));
  return {static_cast<route>(found.route), found.staged != 0, found.yields_every, found.reason};
}

CUFERRY_NAMESPACE_END
