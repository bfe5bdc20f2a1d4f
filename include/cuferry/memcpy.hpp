#pragma once

#include <cuferry/detail/front/call.hpp>
#include <cuferry/policy.hpp>
#include <cuferry/transfer.hpp>

#include <cstddef>

CUFERRY_NAMESPACE_BEGIN

// Argument-dependent lookup skips using-directives, so these never compete with a plain `memcpy`.
namespace calls {

/// Copies `bytes` from `src` to `dst` after earlier work on the stream, and returns when they have
/// arrived.
///
/// Either side may be pageable, pinned, device or managed memory. Zero bytes is a no-op.
/// @throws error if a pointer is null, the ranges overlap or wrap, or the stream is being captured;
///         nothing is written then. Also if the copy fails, which leaves `dst` unspecified.
CUFERRY_PER_BINARY inline void memcpy(void* dst, const void* src, std::size_t bytes,
                                      const policy& how = {}) {
  detail::blocking_call{"memcpy", how}(cuferry_copy, dst, src, bytes);
}

/// Copies `bytes` from `src` to `dst` in stream order, and returns without waiting.
///
/// Unlike `cudaMemcpyAsync`, it reads a pageable source only when the stream gets there, unless
/// the policy has `read_now()`. On an idle stream, the call itself does a copy that is small, or
/// that the workers would not speed up. Both buffers must stay alive and untouched until the
/// transfer completes. Destroying the handle waits for that.
/// @throws error as `memcpy` does, except that a copy with no pageable side can be captured.
[[nodiscard]] CUFERRY_PER_BINARY inline transfer memcpy_async(void* dst, const void* src,
                                                              std::size_t bytes,
                                                              const policy& how) {
  return detail::async_call{"memcpy_async", how}(cuferry_copy, dst, src, bytes);
}

}  // namespace calls

using namespace calls;

CUFERRY_NAMESPACE_END
