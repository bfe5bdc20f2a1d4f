#pragma once

// Include it through <cuferry/cuferry.cuh>, which registers the kernels.

#include <cuferry/detail/cpu/convert.hpp>
#include <cuferry/detail/cpu/number_formats.hpp>
#include <cuferry/detail/front/call.hpp>
#include <cuferry/detail/front/range.hpp>
#include <cuferry/detail/kernels/convert.cuh>
#include <cuferry/detail/shapes/contiguous.hpp>
#include <cuferry/detail/shapes/converted.hpp>
#include <cuferry/policy.hpp>
#include <cuferry/transfer.hpp>

#include <iterator>
#include <memory>
#include <type_traits>

CUFERRY_NAMESPACE_BEGIN
namespace detail {

template <class Src, class Dst>
CUFERRY_PER_BINARY std::unique_ptr<in_flight> submit_convert(const char* call, const Src& src,
                                                             Dst& dst, const call_options& how,
                                                             mode wait) {
  using from = element_t<const Src>;
  using to = element_t<Dst>;
  static_assert(is_number<from> && is_number<to>,
                "cuferry: convert takes double, float, __half, __nv_bfloat16 and the integers");
  require_writable<access_t<Dst>>();
  require_same_size(call, src, dst);
  const std::size_t src_bytes = size_in_bytes(call, src);
  if constexpr (std::is_same_v<from, to>) {
    return submit(call, data_of(dst), data_of(src), src_bytes, how, wait);
  } else {
    const conversion types{sizeof(to), sizeof(from), convert_on_host<to, from>,
                           launch_conversion<to, from>};
    return submit_conversion(call, data_of(dst), size_in_bytes(call, dst), data_of(src), src_bytes,
                             types, how, wait);
  }
}

}  // namespace detail

namespace calls {

/// `copy` between two ranges of numbers whose types differ. Only the narrower one crosses the link.
///
/// It rounds to nearest even, and keeps NaN and infinity. What is too large becomes infinity, or an
/// integer's nearest limit, and NaN becomes an integer's zero. The bits are the same on every
/// route.
/// @throws error as `copy` does.
template <class Src, class Dst>
CUFERRY_PER_BINARY void convert(const Src& src, Dst&& dst, const policy& how = {}) {
  detail::call_blocking("convert", how, detail::submit_convert<Src, std::remove_reference_t<Dst>>,
                        src, dst);
}

/// `convert` in stream order, as `memcpy_async` is. A temporary container does not compile.
template <class Src, class Dst>
[[nodiscard]] CUFERRY_PER_BINARY transfer convert_async(Src&& src, Dst&& dst, const policy& how) {
  detail::require_lasting<Src, Dst>();
  return detail::call_async("convert_async", how,
                            detail::submit_convert<std::remove_cv_t<std::remove_reference_t<Src>>,
                                                   std::remove_reference_t<Dst>>,
                            src, dst);
}

}  // namespace calls

using namespace calls;

CUFERRY_NAMESPACE_END
