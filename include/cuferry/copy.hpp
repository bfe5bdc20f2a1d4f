#pragma once

#include <cuferry/detail/front/call.hpp>
#include <cuferry/detail/front/indexed.hpp>
#include <cuferry/detail/front/mdspan.hpp>
#include <cuferry/detail/front/range.hpp>
#include <cuferry/policy.hpp>
#include <cuferry/rows.hpp>
#include <cuferry/transfer.hpp>

#include <type_traits>

CUFERRY_DETAIL_BEGIN

template <class Call, class Src, class Dst>
auto copy_typed(const Call& call, const Src& src, Dst& dst) {
  if constexpr (is_indexed<Src> || is_indexed<std::remove_cv_t<Dst>>) {
    const indexed_copy copy = between_rows(call.name, src, dst);
    return call(cuferry_copy_rows, &copy.dst, &copy.src, copy.count, copy.row_bytes);
  } else if constexpr (is_mdspan<Src> || is_mdspan<std::remove_cv_t<Dst>>) {
    require_copyable<viewed_t<const Src>, viewed_t<Dst>>();
    const auto copy = between(call.name, src, dst);
    return call(cuferry_copy_strided, copy.dst, copy.src, copy.element_bytes,
                copy.dimensions.data(), copy.dimensions.size());
  } else {
    require_copyable<element_t<const Src>, access_t<Dst>>();
    require_same_size(call.name, src, dst);
    return call(cuferry_copy, data_of(dst), data_of(src), size_in_bytes(call.name, src));
  }
}

CUFERRY_DETAIL_END

CUFERRY_NAMESPACE_BEGIN

namespace calls {

/// `memcpy` between two ranges or mdspans of one element type, source first as in `std::copy`.
///
/// A range is anything with `data()` and `size()`, or an array: Thrust's vectors too. Wrap raw
/// device memory in a span. Two mdspans may differ in layout, and a range counts as one of rank 1.
/// What lies between their elements is never written. Either side may also be `rows`.
/// @throws error if the sizes or extents differ or overflow, and as `memcpy` does.
template <class Src, class Dst>
CUFERRY_PER_BINARY void copy(const Src& src, Dst&& dst, const policy& how = {}) {
  detail::copy_typed(detail::blocking_call{"copy", how}, src, dst);
}

/// `copy` in stream order, as `memcpy_async` is. A temporary container does not compile.
template <class Src, class Dst>
[[nodiscard]] CUFERRY_PER_BINARY transfer copy_async(Src&& src, Dst&& dst, const policy& how) {
  detail::require_lasting<Src, Dst>();
  return detail::copy_typed(detail::async_call{"copy_async", how}, src, dst);
}

}  // namespace calls

using namespace calls;

CUFERRY_NAMESPACE_END
