#pragma once

#include <cuferry/detail/front/call.hpp>
#include <cuferry/policy.hpp>
#include <cuferry/segment.hpp>
#include <cuferry/transfer.hpp>

#include <cuda_runtime_api.h>

#include <initializer_list>
#include <iterator>

CUFERRY_DETAIL_BEGIN

inline const cuferry_segment* to_c(const segment* pieces) {
  static_assert(sizeof(segment) == sizeof(cuferry_segment));
  return reinterpret_cast<const cuferry_segment*>(pieces);
}

CUFERRY_DETAIL_END

CUFERRY_NAMESPACE_BEGIN

/// Does a `memcpy` for each `segment` of a contiguous range, in no particular order among them.
///
/// They may differ in size, direction and kind of memory. No piece may write what another reads or
/// writes. A `kind` that holds for all of them spares looking up each pageable pointer; as in CUDA,
/// a wrong one is undefined behaviour, unless it is noticed and throws.
/// @throws error that names a piece which is null, wraps or overlaps itself, before any byte moves.
///         Also if a copy fails or the driver refuses it, which leaves every destination
///         unspecified.
template <class Segments = std::initializer_list<segment>>
CUFERRY_PER_BINARY void memcpy_batch(const Segments& pieces, const policy& how = {},
                                     cudaMemcpyKind kind = cudaMemcpyDefault) {
  detail::blocking_call{"memcpy_batch", how}(cuferry_copy_batch, detail::to_c(std::data(pieces)),
                                             std::size(pieces), kind);
}

/// `memcpy_batch` in stream order, as `memcpy_async` is. The list itself is free again on return.
template <class Segments = std::initializer_list<segment>>
[[nodiscard]] CUFERRY_PER_BINARY transfer memcpy_batch_async(
    const Segments& pieces, const policy& how, cudaMemcpyKind kind = cudaMemcpyDefault) {
  return detail::async_call{"memcpy_batch_async", how}(
      cuferry_copy_batch, detail::to_c(std::data(pieces)), std::size(pieces), kind);
}

CUFERRY_NAMESPACE_END
