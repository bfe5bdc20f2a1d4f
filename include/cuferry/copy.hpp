#pragma once

#include <cuferry/detail/access.hpp>
#include <cuferry/detail/pipeline/dispatch.hpp>
#include <cuferry/detail/range.hpp>
#include <cuferry/policy.hpp>
#include <cuferry/transfer.hpp>

#include <iterator>

CUFERRY_NAMESPACE_BEGIN
namespace calls {

/// `memcpy` between two contiguous ranges of one element type, source first as in `std::copy`.
///
/// A range is anything with `data()` and `size()`, or an array. Wrap device memory in a span.
/// @throws error if the sizes differ, and as `memcpy` does.
template <class Src, class Dst>
CUFERRY_PER_BINARY void copy(const Src& src, Dst&& dst, const policy& how = {}) {
  const std::size_t bytes = detail::common_size_in_bytes("copy", src, dst);
  detail::submit("copy", std::data(dst), std::data(src), bytes, detail::access::inner(how),
                 detail::mode::blocking);
}

/// `memcpy_async` between two ranges, as for `copy`. A temporary container does not compile.
template <class Src, class Dst>
[[nodiscard]] CUFERRY_PER_BINARY transfer copy_async(Src&& src, Dst&& dst, const policy& how) {
  static_assert(detail::outlives_call<Src> && detail::outlives_call<Dst>,
                "cuferry: a temporary container would be gone before the copy ends; name it");
  const std::size_t bytes = detail::common_size_in_bytes("copy_async", src, dst);
  return detail::access::wrap<transfer>(detail::submit("copy_async", std::data(dst), std::data(src),
                                                       bytes, detail::access::inner(how),
                                                       detail::mode::async));
}

}  // namespace calls

using namespace calls;

CUFERRY_NAMESPACE_END
