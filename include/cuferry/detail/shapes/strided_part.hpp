#pragma once

#include <cuferry/detail/call/context.hpp>
#include <cuferry/detail/common/tuning.hpp>
#include <cuferry/detail/cuda/pointer.hpp>
#include <cuferry/detail/shapes/strides.hpp>

#include <cstddef>
#include <tuple>
#include <utility>

CUFERRY_DETAIL_BEGIN

/// Looks up the memory that one side of a checked layout spans.
inline memory_info inspect(const strides& layout, stride_of side) {
  return inspect(pointer_to(layout.lowest(side)), layout.span(side));
}

/// The shift from the host's addresses for a pinned side to the device's.
inline side_shift to_device_alias(const strides& layout, stride_of side) {
  const std::uintptr_t lowest = layout.lowest(side);
  return shift_of(side, address_of(device_alias(pointer_to(lowest))) - lowest);
}

/// A strided copy that has been checked, with its memory looked up.
struct strided_request {
  explicit strided_request(strides checked)
      : layout(std::move(checked)),
        dst(inspect(layout, dst_side)),
        src(inspect(layout, src_side)) {}

  strides layout;
  memory_info dst;
  memory_info src;
};

/// One strided copy, with the layouts by which it could travel in one call. The wire holds its rows
/// packed, so the host stage deals only with the host's strides, and the device stage only with the
/// device's.
struct strided_part {
  strided_part(const call_context& call, const strided_request& request)
      : facts(
            call.facts_of(side_kind(request.dst), side_kind(request.src), request.layout.bytes())),
        local(call.is_local(request.dst) && call.is_local(request.src)),
        reachable(facts.has(memory_kind::device) && call.kernel_reaches(request.dst, request.src)),
        whole(in_order_of(facts.crosses_link() ? host_side_of(facts.way()) : dst_side,
                          request.layout)),
        for_driver(longest_first(whole)),
        dst_span(request.dst.range()) {
    if (!suits_dma(whole)) facts.kernel_saving = dma_overhead(for_driver.dma_calls(), whole.rows());
    may_launch = reachable && call.may_launch(facts);
    facts.driver_calls = for_driver.dma_calls();
    facts.driver_rows = whole.rows();
    if (facts.crosses_link()) {
      facts.needs_host = local && !call.capturing && gains_from_packing();
      split(facts.passes_through_cpu() ? staged_order() : whole);
    }
    facts.needs_kernel = may_launch && !suits_dma(is_staged() ? device_half : whole);
  }

  [[nodiscard]] bool is_staged() const {
    return facts.crosses_link() && facts.passes_through_cpu();
  }

  /// Whether the two can be parts of one shape.
  [[nodiscard]] bool travels_like(const strided_part& other) const {
    const auto key = [](const strided_part& part) {
      return std::tuple(part.facts.dst, part.facts.src, part.facts.passes_through_cpu(), part.local,
                        part.reachable, part.may_launch);
    };
    return key(*this) == key(other);
  }

  copy_facts facts;
  bool local;
  bool reachable;
  bool may_launch = false;
  strides whole;       ///< From side to side, in the order for a kernel or the CPU.
  strides for_driver;  ///< The same, in the order that takes the fewest of the driver's calls.
  // If the copy crosses the link: from the wire to the host and to the device, or the reverse.
  strides host_half{};
  strides device_half{};
  address_range dst_span;
  std::size_t offset = 0;  ///< Where it starts on its shape's wire.

 private:
  [[nodiscard]] strides staged_order() const {
    return wire_order(whole, host_side_of(facts.way()), device_side_of(facts.way()), may_launch);
  }

  void split(const strides& wire) {
    host_half = with_wire_as(device_side_of(facts.way()), wire);
    device_half = with_wire_as(host_side_of(facts.way()), wire);
  }

  /// Whether the CPU should pack the host's rows, even if their memory is pinned.
  [[nodiscard]] bool gains_from_packing() const {
    const stride_of host = host_side_of(facts.way());
    if (!may_launch && !suits_dma(facts.driver_calls, facts.bytes, false) &&
        suits_dma(with_wire_as(host, staged_order()))) {
      return true;
    }
    // A narrow row takes as long over the link as a wider one. But a kernel's reads of rows that
    // lie close together cross the link as whole lines.
    if (may_launch && host == src_side && whole.span(host) <= facts.bytes + facts.bytes / 2) {
      return false;
    }
    const strides on_link = may_launch ? with_wire_as(device_side_of(facts.way()), whole) : whole;
    return on_link.width < tuning::min_dma_row && on_link.rows() >= tuning::min_packed_rows;
  }
};

CUFERRY_DETAIL_END
