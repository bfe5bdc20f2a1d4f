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

/// Checks the pitches of a 2D copy, and returns its layout.
inline strides pitched(const char* call, std::size_t width, const dimension& rows) {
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
  return {width, {rows}};
}

/// Checks a layout as the caller gave it, with any values and in any order of dimensions. Tells
/// whether there is anything to copy.
inline bool validate_strides(const char* call, const strides& layout) {
  const auto is_empty = [](const dimension& each) { return each.extent == 0; };
  if (layout.width == 0 || std::any_of(layout.dims.begin(), layout.dims.end(), is_empty))
    return false;
  std::size_t bytes = layout.width;
  std::size_t dst_span = layout.width;
  std::size_t src_span = layout.width;
  for (std::size_t i = 0; i < layout.dims.size(); ++i) {
    const auto [extent, dst_stride, src_stride] = layout.dims[i];
    if (!add_within_reach(dst_span, extent - 1, dst_stride) ||
        !add_within_reach(src_span, extent - 1, src_stride) ||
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

/// Rejects a copy whose destination overlaps itself or the source, or might. `layout` must have
/// passed `validate_strides`, and its dimensions must be in the order of the destination's strides.
inline void validate_no_overlap(const char* call, const void* dst, const void* src,
                                const strides& layout) {
  const finding repeats = destination_overlaps_itself(layout);
  if (repeats == finding::present) reject_overlapping_elements(call);
  const finding shares = sides_overlap(address_of(dst), address_of(src), layout);
  if (shares == finding::present) {
    reject(call,
           text("the two sides overlap: they start %zu bytes apart, and their rows share bytes;"
                " copy through a separate buffer",
                distance_between(dst, src)));
  }
  if (repeats == finding::unknown || shares == finding::unknown) {
    reject(call,
           "the strides interleave too irregularly to rule out an overlap; copy in smaller parts, "
           "or through a separate buffer");
  }
}

/// Checks a strided copy, and puts its layout in the order of the destination. Tells whether there
/// is anything to copy. If no dimension is left, the copy is contiguous, and is yet to be checked.
inline bool normalise_strided(const char* call, const void* dst, const void* src, strides& layout) {
  if (!validate_strides(call, layout)) return false;
  layout = in_order_of(dst_side, std::move(layout));
  if (layout.dims.empty()) return true;
  validate_side(call, "destination", dst, layout.span(dst_side));
  validate_side(call, "source", src, layout.span(src_side));
  validate_no_overlap(call, dst, src, layout);
  return true;
}

CUFERRY_DETAIL_END
