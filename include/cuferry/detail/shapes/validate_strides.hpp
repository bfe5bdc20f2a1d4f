#pragma once

#include <cuferry/detail/common/failure.hpp>
#include <cuferry/detail/shapes/overlap.hpp>
#include <cuferry/detail/shapes/strides.hpp>
#include <cuferry/detail/shapes/validate.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>

CUFERRY_DETAIL_BEGIN

[[noreturn]] inline void reject_overlapping_elements(const char* call) {
  reject(call, "the destination's strides make its elements overlap");
}

/// Checks the pitches of a 2D copy.
inline void validate_pitches(const char* call, std::size_t width, const dimension& rows) {
  for (const stride_of side : {dst_side, src_side}) {
    const char* const name = side == dst_side ? "destination" : "source";
    std::size_t span = width;
    if (width > rows.*side) {
      reject(call,
             text("the width is %zu, but the %s's pitch is only %zu", width, name, rows.*side));
    }
    if (width != 0 && rows.extent != 0 && !add_within_reach(span, rows.extent - 1, rows.*side)) {
      reject(call, text("the height, %zu, times the %s's pitch, %zu, overflows", rows.extent, name,
                        rows.*side));
    }
  }
}

/// Checks the sizes of a layout as the caller gave it, with any values and in any order of
/// dimensions. Its width is the destination's. Tells whether there is anything to copy.
inline bool validate_strides(const char* call, const strides& layout, std::size_t src_width) {
  const auto is_empty = [](const dimension& each) { return each.extent == 0; };
  if (layout.width == 0 || std::any_of(layout.dims.begin(), layout.dims.end(), is_empty))
    return false;
  std::size_t bytes = layout.width;
  std::size_t dst_span = layout.width;
  std::size_t src_span = src_width;
  for (std::size_t i = 0; i < layout.dims.size(); ++i) {
    const auto [extent, dst_stride, src_stride] = layout.dims[i];
    if (!add_within_reach(dst_span, extent - 1, length_of(dst_stride)) ||
        !add_within_reach(src_span, extent - 1, length_of(src_stride)) ||
        !add_within_reach(bytes, extent - 1, bytes)) {
      reject_dimension(call, i, text("the extent, %zu, times a stride overflows", extent));
    }
    if (extent > 1 && dst_stride == 0) {
      reject_dimension(call, i, "the destination's stride is zero, so its elements overlap");
    }
  }
  if (bytes > dst_span) reject_overlapping_elements(call);
  return true;
}

/// Checks the addresses of one side of a layout that has passed `validate_strides`.
inline void validate_span(const char* call, const strides& layout, stride_of side) {
  const char* const name = side == dst_side ? "destination" : "source";
  const std::uintptr_t start = side == dst_side ? layout.dst : layout.src;
  validate_side(call, name, pointer_to(start != 0 ? layout.lowest(side) : 0), layout.span(side));
}

inline void reject_if_undecided(const char* call, finding overlap) {
  if (overlap != finding::unknown) return;
  reject(call,
         "the strides interleave too irregularly to rule out an overlap; copy in smaller parts, or "
         "through a separate buffer");
}

/// Rejects a layout whose destination holds a byte twice, or might. It must be `in_order_of` the
/// destination.
inline void validate_destination(const char* call, const strides& layout) {
  const finding repeats = destination_overlaps_itself(layout);
  if (repeats == finding::present) reject_overlapping_elements(call);
  reject_if_undecided(call, repeats);
}

/// Rejects a layout whose sides share a byte, or might.
inline void validate_sides_apart(const char* call, const strides& layout) {
  const finding shares = sides_overlap(layout);
  if (shares == finding::present) {
    reject(call,
           text("the two sides overlap: they start %zu bytes apart, and their rows share bytes;"
                " copy through a separate buffer",
                distance_between(pointer_to(layout.dst), pointer_to(layout.src))));
  }
  reject_if_undecided(call, shares);
}

/// Checks a strided copy, and puts its layout in the order of the destination. Tells whether there
/// is anything to copy. If no dimension is left, the copy is contiguous, and its sides may overlap.
inline bool normalise_strided(const char* call, strides& layout) {
  if (!validate_strides(call, layout, layout.width)) return false;
  for (const stride_of side : {dst_side, src_side}) validate_span(call, layout, side);
  layout = in_order_of(dst_side, std::move(layout));
  if (layout.dims.empty()) return true;
  validate_destination(call, layout);
  validate_sides_apart(call, layout);
  return true;
}

/// The one range of a layout that has no dimensions.
inline segment as_segment(const strides& layout) {
  return {pointer_to(layout.dst), pointer_to(layout.src), layout.width};
}

CUFERRY_DETAIL_END
