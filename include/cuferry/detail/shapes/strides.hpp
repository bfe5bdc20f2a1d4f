#pragma once

// The geometry of a strided copy.

#include <cuferry/detail/common/arithmetic.hpp>
#include <cuferry/detail/common/copy_types.hpp>
#include <cuferry/detail/common/tuning.hpp>
#include <cuferry/detail/dispatch/route.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

CUFERRY_NAMESPACE_BEGIN
namespace detail {

/// Names a side of a strided copy, by its member of `dimension`.
using stride_of = std::size_t dimension::*;
inline constexpr stride_of dst_side = &dimension::dst_stride;
inline constexpr stride_of src_side = &dimension::src_stride;

/// Rows of `width` contiguous bytes. The wire holds them in order, with the first dimension varying
/// fastest. No extent is zero, and no size overflows.
struct strides {
  std::size_t width;
  std::vector<dimension> dims;

  [[nodiscard]] std::size_t rows() const {
    std::size_t count = 1;
    for (const dimension& each : dims) count *= each.extent;
    return count;
  }

  [[nodiscard]] std::size_t bytes() const { return rows() * width; }

  /// From one side's first byte to its last.
  [[nodiscard]] std::size_t span(stride_of side) const {
    std::size_t length = width;
    for (const dimension& each : dims) length += (each.extent - 1) * each.*side;
    return length;
  }

  /// How many copies the driver needs for it.
  [[nodiscard]] std::size_t dma_calls() const {
    if (dims.empty()) return 1;
    const dimension& first = dims.front();
    return dma_takes_pitches(width, first.dst_stride, first.src_stride) ? rows() / first.extent
                                                                        : rows();
  }
};

/// The same bytes in the same order, in the widest rows and fewest dimensions.
inline strides merged(const strides& shape) {
  strides result{shape.width, {}};
  for (const dimension& next : shape.dims) {
    if (next.extent == 1) continue;
    const dimension inner =
        result.dims.empty() ? dimension{result.width, 1, 1} : result.dims.back();
    const bool continues = next.dst_stride == inner.extent * inner.dst_stride &&
                           next.src_stride == inner.extent * inner.src_stride;
    if (continues) {
      (result.dims.empty() ? result.width : result.dims.back().extent) *= next.extent;
    } else {
      result.dims.push_back(next);
    }
  }
  return result;
}

/// Reordered so that the wire runs through one side's memory from front to back.
inline strides in_order_of(stride_of side, strides shape) {
  // A stride of zero repeats what is inside it, so it wraps around to come last.
  std::sort(shape.dims.begin(), shape.dims.end(),
            [&](const dimension& a, const dimension& b) { return a.*side - 1 < b.*side - 1; });
  return merged(shape);
}

/// The copy between the wire, which takes the place of `side`, and the other side.
inline strides with_wire_as(stride_of side, strides shape) {
  std::size_t packed = shape.width;
  for (dimension& each : shape.dims) {
    each.*side = packed;
    packed *= each.extent;
  }
  return merged(shape);
}

/// Reordered for the fewest 2D copies.
inline strides longest_first(strides shape) {
  const auto shorter = [](const dimension& a, const dimension& b) { return a.extent < b.extent; };
  if (!shape.dims.empty()) {
    std::iter_swap(shape.dims.begin(),
                   std::max_element(shape.dims.begin(), shape.dims.end(), shorter));
  }
  return shape;
}

/// Whether DMA moves it about as fast as a kernel would.
inline bool suits_dma(const strides& shape) {
  return suits_dma(shape.dma_calls(), shape.bytes(), false) &&
         (shape.width >= tuning::min_dma_row || shape.rows() < tuning::min_kernel_rows);
}

/// The order in which to stage it. If the sides differ in theirs, a kernel makes up for that where
/// there is one, and otherwise the CPU.
inline strides wire_order(const strides& shape, stride_of host, stride_of device, bool has_kernel) {
  if (has_kernel && shape.width < tuning::wide_row) return in_order_of(host, shape);
  const strides in_order = in_order_of(device, shape);
  const strides long_rows = longest_first(in_order);
  const std::size_t calls = with_wire_as(host, in_order).dma_calls();
  const bool too_many = !has_kernel && !suits_dma(calls, shape.bytes(), false);
  return too_many && with_wire_as(host, long_rows).dma_calls() < calls ? long_rows : in_order;
}

/// Calls `visit(row_copy)` for each block of the `bytes` from `offset` on the wire. `dst` and `src`
/// are where the wire's first byte is, or would be.
template <class Visit>
void for_each_block(const strides& shape, std::uintptr_t dst, std::uintptr_t src,
                    std::size_t offset, std::size_t bytes, const Visit& visit) {
  const dimension first = shape.dims.empty() ? dimension{1, 0, 0} : shape.dims.front();
  for (const std::size_t end = offset + bytes; offset < end;) {
    const std::size_t row = offset / shape.width;
    const std::size_t column = offset % shape.width;
    std::uintptr_t to = dst + column;
    std::uintptr_t from = src + column;
    std::size_t rest = row;
    for (const dimension& each : shape.dims) {
      to += rest % each.extent * each.dst_stride;
      from += rest % each.extent * each.src_stride;
      rest /= each.extent;
    }
    const std::size_t width = std::min(shape.width - column, end - offset);
    const std::size_t height =
        width < shape.width ? 1
                            : std::min(first.extent - row % first.extent, (end - offset) / width);
    visit(row_copy{pointer_to(to), first.dst_stride, pointer_to(from), first.src_stride, width,
                   height});
    offset += width * height;
  }
}

}  // namespace detail
CUFERRY_NAMESPACE_END
