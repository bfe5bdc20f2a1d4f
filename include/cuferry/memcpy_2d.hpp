#pragma once

#include <cuferry/detail/front/call.hpp>
#include <cuferry/policy.hpp>
#include <cuferry/transfer.hpp>

#include <cstddef>

CUFERRY_NAMESPACE_BEGIN

/// Copies `height` rows of `width` bytes, which start a pitch apart, as `memcpy` copies a range.
///
/// The padding between the rows is neither read nor written. The two sides may interleave, but must
/// share no byte.
/// @throws error if the sides share a byte, the width is above a pitch or a size overflows, and as
///         `memcpy` does.
CUFERRY_PER_BINARY inline void memcpy_2d(void* dst, std::size_t dst_pitch, const void* src,
                                         std::size_t src_pitch, std::size_t width,
                                         std::size_t height, const policy& how = {}) {
  detail::blocking_call{"memcpy_2d", how}(cuferry_copy_2d, dst, dst_pitch, src, src_pitch, width,
                                          height);
}

/// `memcpy_2d` in stream order, as `memcpy_async` is.
[[nodiscard]] CUFERRY_PER_BINARY inline transfer memcpy_2d_async(
    void* dst, std::size_t dst_pitch, const void* src, std::size_t src_pitch, std::size_t width,
    std::size_t height, const policy& how) {
  return detail::async_call{"memcpy_2d_async", how}(cuferry_copy_2d, dst, dst_pitch, src, src_pitch,
                                                    width, height);
}

CUFERRY_NAMESPACE_END
