#pragma once

// One function for each shape of copy. Each validates its arguments, looks up the memory, makes a
// plan and runs it. Each returns a completion, or null if the call is blocking, is being captured
// or has nothing to copy.

#include <cuferry/detail/dispatch/plan_runner.hpp>
#include <cuferry/detail/shapes/batch_sort.hpp>
#include <cuferry/detail/shapes/contiguous.hpp>
#include <cuferry/detail/shapes/converted.hpp>
#include <cuferry/detail/shapes/indexed.hpp>
#include <cuferry/detail/shapes/strided.hpp>
#include <cuferry/detail/shapes/strided_conversion.hpp>
#include <cuferry/detail/shapes/validate.hpp>
#include <cuferry/detail/shapes/validate_strides.hpp>

#include <cstddef>
#include <optional>
#include <utility>

CUFERRY_DETAIL_BEGIN

inline completion_ptr submit_contiguous(const call_options& options, const segment& given) {
  const auto [dst, src, bytes] = given;
  if (bytes == 0) return nullptr;
  const byte_copy copy = validated(options.name, given);
  const bool plain = bytes < tuning::min_bulk && is_plain(options, bytes);
  if (plain && bytes < never_staged_bytes && try_plain_copy(copy, options.stream)) return nullptr;

  // Whether a larger copy is left to the driver too depends on its kinds of memory.
  const memory_info to = inspect(dst, bytes);
  const memory_info from = inspect(src, bytes);
  if (plain && bytes >= never_staged_bytes && !options.huge_pages &&
      !may_be_staged(
          {kind_beside(from.kind, to.kind), kind_beside(to.kind, from.kind), bytes, true}) &&
      try_plain_copy(copy, options.stream)) {
    return nullptr;
  }
  call_context call(options, devices_of(to, from), has_pageable(to, from));
  return plan_and_run<contiguous_shape>(call, to, from);
}

/// Plans and runs a batch that has been validated. A long batch is planned in ever larger parts, so
/// that sorting each part overlaps with copying the part before it.
inline completion_ptr run_batch(call_context& call, const segment* pieces, std::size_t count,
                                claims said) {
  // In two cases the whole batch is sorted before any piece starts. A graph must get all of the
  // batch or none, and a late piece could be one that can't be captured. And on a default stream,
  // the batch must follow that stream of every GPU that any of its pieces touches.
  const bool in_parts = count > 2 * tuning::first_sorted_pieces && !call.capturing &&
                        !(is_default_stream(call.options.stream) && uses_several_devices());
  return run_plans(call, [&](plan_runner& runner) {
    batch_sorter sorter(call, pieces, count, said);
    for (std::size_t begin = 0, end = 0; begin < count; begin = end) {
      end = 2 * begin + tuning::first_sorted_pieces;
      if (!in_parts || end + tuning::first_sorted_pieces >= count) end = count;
      runner.run(plan{sorter.sort(begin, end), sorter.devices(), in_parts});
    }
  });
}

inline completion_ptr submit_batch(const call_options& options, const segment* pieces,
                                   std::size_t count, cudaMemcpyKind kind) {
  const claims said = claims_of(options.name, kind);
  const segment* const first = validate_batch(options.name, pieces, count);
  if (first == nullptr) return nullptr;
  // `kind` serves only to save look-ups. These two shortcuts ignore it, because they look the
  // memory up anyway or leave that to the driver.
  if (count == 1) return submit_contiguous(options, *first);
  if (is_plain(options, 0) && try_plain_batch(pieces, count, options.stream)) return nullptr;

  // The first piece chooses the GPU for a default stream, as a lone copy would.
  device_set devices;
  bool needs_own_device = false;
  if (is_default_stream(options.stream)) {
    const memory_info dst = inspect(first->dst, first->bytes);
    const memory_info src = inspect(first->src, first->bytes);
    devices = devices_of(dst, src);
    needs_own_device = has_pageable(dst, src);
  }
  call_context call(options, devices, needs_own_device);
  return run_batch(call, pieces, count, said);
}

/// The dimensions of the layout may come in any order.
inline completion_ptr submit_strided(const call_options& options, strides layout) {
  if (!normalise_strided(options.name, layout)) return nullptr;
  if (layout.dims.empty()) return submit_contiguous(options, as_segment(layout));

  const strided_request copy(std::move(layout));
  call_context call(options, devices_of(copy.dst, copy.src), has_pageable(copy.dst, copy.src));
  return plan_and_run<strided_shape>(call, copy);
}

inline completion_ptr submit_indexed(const call_options& options,
                                     const std::optional<indexed_request>& copy) {
  if (!copy) return nullptr;
  call_context call(options, copy->devices(), true);
  return plan_and_run<indexed_shape>(call, *copy);
}

/// The caller must have checked that the size of `count` elements overflows for neither type.
inline completion_ptr submit_conversion(const call_options& options, void* dst, const void* src,
                                        std::size_t count, const conversion& types) {
  const std::size_t dst_bytes = count * types.dst_size;
  const std::size_t src_bytes = count * types.src_size;
  if (count == 0) return nullptr;
  validate_side(options.name, "destination", dst, dst_bytes);
  validate_side(options.name, "source", src, src_bytes);
  validate_apart(options.name, dst, dst_bytes, src, src_bytes);

  const memory_info to = inspect(dst, dst_bytes);
  const memory_info from = inspect(src, src_bytes);
  call_context call(options, devices_of(to, from), true);
  return plan_and_run<converted_shape>(call, to, from, types);
}

/// The width of `given` is ignored.
inline completion_ptr submit_strided_conversion(const call_options& options, strides given,
                                                const conversion& types) {
  const auto layout = check_conversion(options.name, std::move(given), types);
  if (!layout) return nullptr;
  const strides& all = layout->elements;
  if (layout->is_contiguous()) {
    return submit_conversion(options, pointer_to(all.dst), pointer_to(all.src), all.rows(), types);
  }
  const memory_info to = inspect(layout->rows_on(dst_side), dst_side);
  const memory_info from = inspect(layout->rows_on(src_side), src_side);
  call_context call(options, devices_of(to, from), true);
  return plan_and_run<strided_conversion_shape>(call, to, from, *layout);
}

/// Plans a contiguous copy, and tells how the plan would run now.
inline explanation explain_contiguous(const call_options& options, const segment& copy) {
  if (copy.bytes == 0) return {route::dma, false, 0, "there is nothing to copy"};
  validated(options.name, copy);
  const memory_info to = inspect(copy.dst, copy.bytes);
  const memory_info from = inspect(copy.src, copy.bytes);
  const call_context call(options, devices_of(to, from), has_pageable(to, from));
  const plan made = make_plan<contiguous_shape>(call, to, from);
  const shape& what = *made.shapes.front();
  const choice chosen = choose(call, what, true);
  return {chosen.via, chosen.method == copy_method::staged && what.local,
          copy.bytes > chosen.yield_bytes ? chosen.yield_bytes : 0, chosen.reason};
}

CUFERRY_DETAIL_END
