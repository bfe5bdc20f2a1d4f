#pragma once

// Include it through <cuferry/cuferry.cuh>, which registers the kernels.

#include <cuferry/detail/front/call.hpp>
#include <cuferry/detail/front/mdspan.hpp>
#include <cuferry/detail/front/range.hpp>
#include <cuferry/detail/kernels/register_conversion.cuh>
#include <cuferry/policy.hpp>
#include <cuferry/transfer.hpp>

#include <cstddef>
#include <iterator>
#include <type_traits>

CUFERRY_DETAIL_BEGIN

template <class Call, class Src, class Dst>
auto convert_typed(const Call& call, const Src& src, Dst& dst) {
  using from = std::remove_cv_t<viewed_t<const Src>>;
  using to = std::remove_cv_t<viewed_t<Dst>>;
  static_assert(is_number<from> && is_number<to>,
                "cuferry: convert takes double, float, __half, __nv_bfloat16 and the integers");
  require_writable<viewed_t<Dst>>();
  register_conversion<to, from>();
  if constexpr (is_mdspan<Src> || is_mdspan<std::remove_cv_t<Dst>>) {
    const auto copy = between(call.name, src, dst);
    return call(cuferry_convert_strided, copy.dst, number_type_of<to>(), copy.src,
                number_type_of<from>(), copy.dimensions.data(), copy.dimensions.size());
  } else {
    require_same_size(call.name, src, dst);
    return call(cuferry_convert, data_of(dst), number_type_of<to>(), data_of(src),
                number_type_of<from>(), static_cast<std::size_t>(std::size(src)));
  }
}

CUFERRY_DETAIL_END

CUFERRY_NAMESPACE_BEGIN

namespace calls {

/// `copy` between two ranges or mdspans of numbers whose types differ. Only the narrower type
/// crosses the link.
///
/// It rounds to nearest even, and keeps NaN and infinity. What is too large becomes infinity, or an
/// integer's nearest limit, and NaN becomes an integer's zero. The bits are the same on every
/// route.
/// @throws error as `copy` does.
template <class Src, class Dst>
CUFERRY_PER_BINARY void convert(const Src& src, Dst&& dst, const policy& how = {}) {
  detail::convert_typed(detail::blocking_call{"convert", how}, src, dst);
}

/// `convert` in stream order, as `memcpy_async` is. A temporary container does not compile.
template <class Src, class Dst>
[[nodiscard]] CUFERRY_PER_BINARY transfer convert_async(Src&& src, Dst&& dst, const policy& how) {
  detail::require_lasting<Src, Dst>();
  return detail::convert_typed(detail::async_call{"convert_async", how}, src, dst);
}

}  // namespace calls

using namespace calls;

CUFERRY_NAMESPACE_END
