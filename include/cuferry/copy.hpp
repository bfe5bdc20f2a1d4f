#pragma once

#include <cuferry/detail/front/call.hpp>
#include <cuferry/detail/front/mdspan.hpp>
#include <cuferry/detail/front/range.hpp>
#include <cuferry/detail/shapes/contiguous.hpp>
#include <cuferry/detail/shapes/strided.hpp>
#include <cuferry/policy.hpp>
#include <cuferry/transfer.hpp>

#include <iterator>
#include <memory>
#include <type_traits>
#include <utility>

CUFERRY_NAMESPACE_BEGIN
namespace detail {

template <class Src, class Dst>
CUFERRY_PER_BINARY std::unique_ptr<in_flight> submit_copy(const char* call, const Src& src,
                                                          Dst& dst, const call_options& how,
                                                          mode wait) {
  if constexpr (is_mdspan<Src> || is_mdspan<std::remove_cv_t<Dst>>) {
    strided_copy copy = between(call, src, dst);
    return submit_strided(call, copy.dst, copy.src, std::move(copy.layout), how, wait);
  } else {
    require_copyable<element_t<const Src>, access_t<Dst>>();
    require_same_size(call, src, dst);
    return submit(call, data_of(dst), data_of(src), size_in_bytes(call, src), how, wait);
  }
}

}  // namespace detail

namespace calls {

/// `memcpy` between two ranges or mdspans of one element type, source first as in `std::copy`.
///
/// A range is anything with `data()` and `size()`, or an array: Thrust's vectors too. Wrap raw
/// device memory in a span. Two mdspans may differ in layout, and a range counts as one of rank 1.
/// What lies between their elements is neither read nor written.
/// @throws error if the sizes or extents differ or overflow, and as `memcpy` does.
template <class Src, class Dst>
CUFERRY_PER_BINARY void copy(const Src& src, Dst&& dst, const policy& how = {}) {
  detail::call_blocking("copy", how, detail::submit_copy<Src, std::remove_reference_t<Dst>>, src,
                        dst);
}

/// `copy` in stream order, as `memcpy_async` is. A temporary container does not compile.
template <class Src, class Dst>
[[nodiscard]] CUFERRY_PER_BINARY transfer copy_async(Src&& src, Dst&& dst, const policy& how) {
  detail::require_lasting<Src, Dst>();
  return detail::call_async("copy_async", how,
                            detail::submit_copy<std::remove_cv_t<std::remove_reference_t<Src>>,
                                                std::remove_reference_t<Dst>>,
                            src, dst);
}

}  // namespace calls

using namespace calls;

CUFERRY_NAMESPACE_END
