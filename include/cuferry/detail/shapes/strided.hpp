#pragma once

#include <cuferry/detail/cpu/row_copy.hpp>
#include <cuferry/detail/cuda/driver_copy.hpp>
#include <cuferry/detail/shapes/plain_stage.hpp>
#include <cuferry/detail/shapes/shape.hpp>
#include <cuferry/detail/shapes/strides.hpp>
#include <cuferry/detail/shapes/validate.hpp>

#include <cstddef>
#include <cstdint>
#include <utility>

CUFERRY_DETAIL_BEGIN

/// Rows at any strides. In a staged copy the rows are packed on the wire, so the host stage deals
/// only with the host's strides, and the device stage only with the device's.
class strided_shape final : public shape {
 public:
  /// `dst` and `src` describe each side's span.
  strided_shape(const call_context& call, const memory_info& dst, const memory_info& src,
                const strides& layout)
      : shape(call.facts_of(side_kind(dst), side_kind(src), layout.bytes()),
              call.is_local(dst) && call.is_local(src), dst.range()),
        dst_(address_of(dst.data)),
        src_(address_of(src.data)),
        reachable_(facts.has(memory_kind::device) && call.kernel_reaches(dst, src)) {
    whole_ = in_order_of(facts.crosses_link() ? host_side() : dst_side, layout);
    if (!suits_dma(whole_)) {
      facts.kernel_saving = dma_overhead(longest_first(whole_).dma_calls(), whole_.rows());
    }
    const bool may_launch = reachable_ && call.may_launch(facts);
    if (facts.crosses_link() && local && !call.capturing) {
      // A narrow row takes as long over the link as a wider one. So many narrow rows are packed by
      // the CPU, even if their memory is pinned.
      const strides on_link = may_launch ? with_wire_as(device_side(), whole_) : whole_;
      facts.needs_host =
          on_link.width < tuning::min_dma_row && on_link.rows() >= tuning::min_packed_rows;
    }
    const bool stageable = facts.crosses_link() && facts.passes_through_cpu();
    if (stageable) {
      const strides wire = wire_order(whole_, host_side(), device_side(), may_launch);
      host_half_ = with_wire_as(device_side(), wire);
      device_half_ = with_wire_as(host_side(), wire);
    }
    facts.needs_kernel = may_launch && !suits_dma(stageable ? device_half_ : whole_);
    const bool by_driver = facts.has(memory_kind::device) || !facts.passes_through_cpu();
    if (by_driver && !facts.needs_kernel) whole_ = longest_first(whole_);
    facts.driver_calls = whole_.dma_calls();
    facts.driver_rows = whole_.rows();
  }

  [[nodiscard]] bool kernel_reaches(const call_context&) const override { return reachable_; }

  void advise_huge_pages() const override {
    detail::advise_huge_pages(pointer_to(dst_), whole_.span(dst_side));
  }

  [[nodiscard]] host_plan plan_host_stage(const cpu_resources& resources) const override {
    const std::uintptr_t host = is_upload() ? src_ : dst_;
    const std::size_t lead =
        device_half_.dims.empty() ? dma_lead(pointer_to(is_upload() ? dst_ : src_)) : 0;
    if (host_half_.dims.empty()) {
      // The kernel copies in the widest unit to which a chunk is aligned. Chunks are cut at
      // multiples of `link_line`, so that no cut forces a narrower unit.
      const std::size_t grain = device_half_.dims.empty() ? 1 : link_line;
      return plan_plain_stage(facts.way(), pointer_to(host), facts.bytes, lead, grain, resources);
    }
    const chunk_sizes sizes =
        with_effort(choose_chunk_sizes(facts.way(), facts.bytes, false, resources),
                    facts.bytes + host_half_.rows() * tuning::row_cost, resources);
    return {sizes, lead,
            [layout = host_half_, host, upload = is_upload()](caching lines, std::size_t offset,
                                                              std::byte* slot, std::size_t bytes) {
              if (!upload) {
                copy_on_host(lines, layout, host, address_of(slot) - offset, offset, bytes);
              } else if (layout.width >= min_line_copy) {
                copy_on_host(lines, layout, address_of(slot) - offset, host, offset, bytes);
              } else {
                produce_lines(lines, slot, bytes, [&](auto at, std::byte* buffer, auto size) {
                  const std::size_t from = offset + at;
                  copy_on_host(caching::keep, layout, address_of(buffer) - from, host, from, size);
                });
              }
            }};
  }

  void move(const device_stage& stage, std::size_t offset, std::byte* slot,
            std::size_t bytes) const override {
    const bool by_kernel = stage.kernels != nullptr;
    if (slot != nullptr && device_half_.dims.empty()) {
      stage(pointer_to((is_upload() ? dst_ : src_) + offset), slot, bytes);
      return;
    }
    std::uintptr_t dst = dst_;
    std::uintptr_t src = src_;
    std::uintptr_t& host = is_upload() ? src : dst;
    if (slot != nullptr) {
      host = address_of(by_kernel ? device_alias(slot) : slot) - offset;
    } else if (by_kernel && facts.crosses_link()) {
      host = address_of(device_alias(pointer_to(host)));
    }
    const strides& layout = slot != nullptr ? device_half_ : whole_;
    if (by_kernel) {
      kernel_rows rows = lay_out_kernel_rows(dst, src, layout.width, layout.dims, offset, bytes);
      rows.grid = reshaping_grid(rows.count);
      stage.launch(stage.kernels->rows, rows);
    } else {
      for_each_block(layout, dst, src, offset, bytes,
                     [&](const row_copy& block) { stage.copy_rows(block); });
    }
  }

  void copy_without_staging(CUstream stream) const override {
    if (!facts.has(memory_kind::device)) {
      copy_on_host(caching::keep, whole_, dst_, src_, 0, facts.bytes);
      return;
    }
    for_each_block(longest_first(whole_), dst_, src_, 0, facts.bytes,
                   [&](const row_copy& block) { enqueue_driver_copy(block, stream); });
  }

 private:
  static void copy_on_host(caching lines, const strides& layout, std::uintptr_t dst,
                           std::uintptr_t src, std::size_t offset, std::size_t bytes) {
    for_each_block(layout, dst, src, offset, bytes,
                   [&](const row_copy& block) { copy_rows(lines, block); });
  }

  [[nodiscard]] stride_of host_side() const { return is_upload() ? src_side : dst_side; }
  [[nodiscard]] stride_of device_side() const { return is_upload() ? dst_side : src_side; }

  std::uintptr_t dst_;
  std::uintptr_t src_;
  bool reachable_;
  strides whole_{};
  // The layouts of the copies between the wire and the host, and between the wire and the device.
  // They are set only if the copy could be staged.
  strides host_half_{};
  strides device_half_{};
};

CUFERRY_DETAIL_END
