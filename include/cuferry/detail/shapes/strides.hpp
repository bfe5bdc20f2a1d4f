#pragma once

// The geometry of a strided copy.

#include <cuferry/detail/common/arithmetic.hpp>
#include <cuferry/detail/common/copy_types.hpp>
#include <cuferry/detail/common/tuning.hpp>
#include <cuferry/detail/routing/route.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

CUFERRY_DETAIL_BEGIN

/// Names a side of a strided copy, by its member of `dimension`.
using stride_of = std::size_t dimension::*;
inline constexpr stride_of dst_side = &dimension::dst_stride;
inline constexpr stride_of src_side = &dimension::src_stride;

/// The layout of a strided copy: rows of `width` contiguous bytes. The *wire*, which is the run of
/// bytes that travels, holds the rows end to end, with the first dimension varying fastest. Once
/// the layout is validated, no extent is zero and no size overflows.
struct strides {
  std::size_t width;
  std::vector<dimension> dims;
  // The address of the wire's first byte on each side.
  std::uintptr_t dst = 0;
  std::uintptr_t src = 0;

  [[nodiscard]] std::uintptr_t& start(stride_of side) { return side == dst_side ? dst : src; }

  /// The address of one side's lowest byte.
  [[nodiscard]] std::uintptr_t lowest(stride_of side) const {
    std::uintptr_t address = side == dst_side ? dst : src;
    for (const dimension& each : dims) {
      if (is_backward(each.*side)) address += (each.extent - 1) * each.*side;
    }
    return address;
  }

  [[nodiscard]] std::size_t rows() const {
    std::size_t count = 1;
    for (const dimension& each : dims) count *= each.extent;
    return count;
  }

  [[nodiscard]] std::size_t bytes() const { return rows() * width; }

  /// The number of bytes from one side's lowest byte to its highest, gaps included.
  [[nodiscard]] std::size_t span(stride_of side) const {
    std::size_t length = width;
    for (const dimension& each : dims) length += (each.extent - 1) * length_of(each.*side);
    return length;
  }

  /// How many driver calls, 1D or 2D, this layout takes.
  [[nodiscard]] std::size_t dma_calls() const {
    if (dims.empty()) return 1;
    const dimension& first = dims.front();
    return dma_takes_pitches(width, first.dst_stride, first.src_stride) ? rows() / first.extent
                                                                        : rows();
  }
};

/// The same bytes in the same order, in the widest rows and fewest dimensions.
inline strides merged(const strides& layout) {
  strides result{layout.width, {}, layout.dst, layout.src};
  for (const dimension& next : layout.dims) {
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

/// Turns and reorders the dimensions, so that the wire runs through one side's memory from front to
/// back.
inline strides in_order_of(stride_of side, strides layout) {
  for (dimension& each : layout.dims) {
    if (!is_backward(each.*side)) continue;
    layout.dst += (each.extent - 1) * each.dst_stride;
    layout.src += (each.extent - 1) * each.src_stride;
    each = {each.extent, 0 - each.dst_stride, 0 - each.src_stride};
  }
  // A dimension with a stride of zero repeats the other dimensions, so it must come last.
  // Subtracting one wraps its stride around to the largest value.
  std::sort(layout.dims.begin(), layout.dims.end(),
            [&](const dimension& a, const dimension& b) { return a.*side - 1 < b.*side - 1; });
  return merged(layout);
}

/// The layout of a copy in which the packed wire takes the place of `side`, at address zero.
inline strides with_wire_as(stride_of side, strides layout) {
  layout.start(side) = 0;
  std::size_t packed = layout.width;
  for (dimension& each : layout.dims) {
    each.*side = packed;
    packed *= each.extent;
  }
  return merged(layout);
}

/// Moves the longest dimension to the front. One 2D copy covers the first dimension, so this order
/// takes the fewest 2D copies.
inline strides longest_first(strides layout) {
  const auto shorter = [](const dimension& a, const dimension& b) { return a.extent < b.extent; };
  if (!layout.dims.empty()) {
    std::iter_swap(layout.dims.begin(),
                   std::max_element(layout.dims.begin(), layout.dims.end(), shorter));
  }
  return layout;
}

/// Whether DMA moves this layout about as fast as a kernel would.
inline bool suits_dma(const strides& layout) {
  return suits_dma(layout.dma_calls(), layout.bytes(), false) &&
         (layout.width >= tuning::min_dma_row || layout.rows() < tuning::min_kernel_rows);
}

/// Chooses the order of the rows on the wire for a staged copy. If the two sides order their rows
/// differently, one stage has to jump around in memory. A kernel does that if there is one and the
/// rows are narrow, so the wire follows the host's order. Otherwise the CPU does, and the wire
/// takes an order that suits DMA.
inline strides wire_order(const strides& layout, stride_of host, stride_of device,
                          bool has_kernel) {
  if (has_kernel && layout.width < tuning::wide_row) return in_order_of(host, layout);
  const strides in_order = in_order_of(device, layout);
  const strides long_rows = longest_first(in_order);
  const std::size_t calls = with_wire_as(host, in_order).dma_calls();
  const bool too_many = !has_kernel && !suits_dma(calls, layout.bytes(), false);
  return too_many && with_wire_as(host, long_rows).dma_calls() < calls ? long_rows : in_order;
}

/// What to add to the addresses of each side. It puts a layout's wire in a slot, or turns the
/// host's addresses into the device's.
struct side_shift {
  std::uintptr_t dst = 0;
  std::uintptr_t src = 0;
};

inline side_shift shift_of(stride_of side, std::uintptr_t by) {
  return side == dst_side ? side_shift{by, 0} : side_shift{0, by};
}

/// The shift for a layout whose `side` is the wire, if the part from `offset` on is at `slot`.
inline side_shift wire_at(stride_of side, const std::byte* slot, std::size_t offset) {
  return shift_of(side, address_of(slot) - offset);
}

inline stride_of host_side_of(direction way) {
  return way == direction::upload ? src_side : dst_side;
}

inline stride_of device_side_of(direction way) {
  return way == direction::upload ? dst_side : src_side;
}

/// Cuts the `bytes` from `offset` on the wire into 2D blocks, and calls `visit(row_copy)` for each.
/// `shift` is added to the layout's addresses.
template <class Visit>
void for_each_block(const strides& layout, side_shift shift, std::size_t offset, std::size_t bytes,
                    const Visit& visit) {
  const dimension first = layout.dims.empty() ? dimension{1, 0, 0} : layout.dims.front();
  for (const std::size_t end = offset + bytes; offset < end;) {
    const std::size_t row = offset / layout.width;
    const std::size_t column = offset % layout.width;
    std::uintptr_t to = layout.dst + shift.dst + column;
    std::uintptr_t from = layout.src + shift.src + column;
    std::size_t rest = row;
    for (const dimension& each : layout.dims) {
      to += rest % each.extent * each.dst_stride;
      from += rest % each.extent * each.src_stride;
      rest /= each.extent;
    }
    const std::size_t width = std::min(layout.width - column, end - offset);
    const std::size_t height =
        width < layout.width ? 1
                             : std::min(first.extent - row % first.extent, (end - offset) / width);
    visit(row_copy{pointer_to(to), first.dst_stride, pointer_to(from), first.src_stride, width,
                   height});
    offset += width * height;
  }
}

CUFERRY_DETAIL_END
