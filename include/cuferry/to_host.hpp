#pragma once

#include <cuferry/detail/cuda/pointer.hpp>
#include <cuferry/detail/front/call.hpp>
#include <cuferry/detail/front/range.hpp>
#include <cuferry/detail/shapes/contiguous.hpp>
#include <cuferry/memory/host_array.hpp>
#include <cuferry/policy.hpp>

#include <cstddef>
#include <iterator>

CUFERRY_NAMESPACE_BEGIN
namespace detail {

template <class Src>
CUFERRY_PER_BINARY host_array<element_t<const Src>> submit_to_host(const char* call, const Src& src,
                                                                   const call_options& how,
                                                                   mode wait) {
  const std::size_t bytes = size_in_bytes(call, src);
  if (bytes == 0) return {};
  validate_side(call, "source", data_of(src), bytes);
  if (side_kind(inspect(data_of(src), bytes)) != memory_kind::device) {
    reject(call, "the source is in host memory already; use copy");
  }
  host_array<element_t<const Src>> result(std::size(src));
  submit(call, result.data(), data_of(src), bytes, how, wait);
  return result;
}

}  // namespace detail

/// Copies a range of device or managed memory into new host memory, after earlier work on the
/// stream. It is the fastest way to get there, because the new memory can use huge pages.
/// @throws error if `src` is host memory already, and as `memcpy` does.
template <class Src>
[[nodiscard]] CUFERRY_PER_BINARY host_array<detail::element_t<const Src>> to_host(
    const Src& src, const policy& how = {}) {
  return detail::call_blocking("to_host", how, detail::submit_to_host<Src>, src);
}

CUFERRY_NAMESPACE_END
