#pragma once

#include <cuferry/detail/cuda/driver_copy.hpp>
#include <cuferry/detail/shapes/host_copier.hpp>
#include <cuferry/detail/shapes/plain_stage.hpp>
#include <cuferry/detail/shapes/shape.hpp>
#include <cuferry/detail/shapes/strided_part.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

CUFERRY_DETAIL_BEGIN

/// Rows at any strides, of one strided copy or of several that travel alike. Those lie end to end
/// on the wire, so one launch or one run of DMA moves them all.
class strided_shape final : public shape {
 public:
  strided_shape(const call_context& call, const strided_request& request)
      : strided_shape(only(strided_part(call, request))) {}

  explicit strided_shape(std::vector<strided_part> parts)
      : shape(parts.front().facts, parts.front().local, parts.front().dst_span),
        parts_(std::move(parts)) {
    for (std::size_t i = 1; i < parts_.size(); ++i) append(parts_[i]);
    std::size_t device_calls = 0;
    std::size_t narrowest = sizeof(wide_word);
    bool dma_suits_host = true;
    for (const strided_part& part : parts_) {
      device_calls += (part.is_staged() ? part.device_half : part.for_driver).dma_calls();
      narrowest = std::min(narrowest, part.whole.width & (0 - part.whole.width));
      dma_suits_host = dma_suits_host && (part.is_staged() || suits_dma(part.host_half));
    }
    if (parts_.front().may_launch && !suits_dma(device_calls, facts.bytes, false)) {
      facts.needs_kernel = true;
    }
    if (dma_suits_host) reshape_in_scratch_if_large(narrowest);
  }

  [[nodiscard]] bool kernel_reaches(const call_context&) const override {
    return parts_.front().reachable;
  }

  void advise_huge_pages() const override {
    for (const strided_part& part : parts_) {
      detail::advise_huge_pages(pointer_to(part.dst_span.start),
                                part.dst_span.end - part.dst_span.start);
    }
  }

  [[nodiscard]] host_plan plan_host_stage(const cpu_resources& resources) const override {
    const strided_part& first = parts_.front();
    const bool is_one_dma = parts_.size() == 1 && first.device_half.dims.empty();
    const std::size_t lead =
        is_one_dma ? dma_lead(pointer_to(first.device_half.lowest(device_side()))) : 0;
    if (parts_.size() == 1 && first.host_half.dims.empty()) {
      // The kernel copies in the widest unit to which a chunk is aligned. Chunks are cut at
      // multiples of `link_line`, so that no cut forces a narrower unit.
      return plan_plain_stage(facts.way(), pointer_to(first.host_half.lowest(host_side())),
                              facts.bytes, lead, is_one_dma ? 1 : link_line, resources);
    }
    auto copiers = std::make_shared<std::vector<host_part>>();
    std::size_t effort = facts.bytes;
    for (const strided_part& part : parts_) {
      copiers->push_back({part.offset, part.facts, host_copier(part.host_half)});
      effort += part.host_half.rows() * tuning::row_cost;
    }
    return {with_effort(choose_chunk_sizes(facts.way(), wire_bytes(), false, resources), effort,
                        resources),
            lead, [copiers](caching lines, std::size_t offset, std::byte* slot, std::size_t bytes) {
              for_each_in(*copiers, offset, bytes, [&](const host_part& part, const stretch& in) {
                part.copier.stage(part.facts.way(), lines, in.offset, slot + in.at, in.bytes);
              });
            }};
  }

  void move(const device_stage& stage, std::size_t offset, std::byte* slot,
            std::size_t bytes) const override {
    if (slot != nullptr && parts_.size() == 1 && parts_.front().device_half.dims.empty()) {
      stage(pointer_to(parts_.front().device_half.lowest(device_side()) + offset), slot, bytes);
    } else if (stage.kernels != nullptr) {
      move_by_kernel(stage, offset, slot, bytes);
    } else {
      move_by_dma(stage, slot != nullptr ? &strided_part::device_half : &strided_part::for_driver,
                  host_side(), offset, slot, bytes);
    }
  }

  void move_pinned_side(const device_stage& dma, std::size_t offset, std::byte* scratch,
                        std::size_t bytes) const override {
    move_by_dma(dma, &strided_part::host_half, device_side(), offset, scratch, bytes);
  }

  void copy_without_staging(CUstream stream) const override {
    for (const strided_part& part : parts_) {
      if (facts.has(memory_kind::device)) {
        for_each_block(part.for_driver, {}, 0, part.facts.bytes,
                       [&](const row_copy& block) { enqueue_driver_copy(block, stream); });
      } else {
        host_copier(part.whole).copy(caching::keep, {}, 0, part.facts.bytes);
      }
    }
  }

 private:
  /// What the workers keep of a part.
  struct host_part {
    std::size_t offset;
    copy_facts facts;
    host_copier copier;
  };

  /// What a part has of a stretch of the wire.
  struct stretch {
    std::size_t offset;  ///< Where it starts in the part.
    std::size_t at;      ///< Where it starts in the stretch.
    std::size_t bytes;
  };

  static std::vector<strided_part> only(strided_part part) {
    std::vector<strided_part> parts;
    parts.push_back(std::move(part));
    return parts;
  }

  void append(strided_part& part) {
    part.offset = round_up(wire_bytes(), sizeof(wide_word));
    padding += part.offset - wire_bytes();
    facts.bytes += part.facts.bytes;
    facts.needs_kernel = facts.needs_kernel || part.facts.needs_kernel;
    facts.driver_calls += part.facts.driver_calls;
    facts.driver_rows += part.facts.driver_rows;
    facts.kernel_saving += std::max(part.facts.kernel_saving, tuning::dma_call_time);
    dst_span = {std::min(dst_span.start, part.dst_span.start),
                std::max(dst_span.end, part.dst_span.end)};
  }

  /// Calls `visit(part, stretch)` for each part that has some of the `bytes` from `offset` on.
  template <class Part, class Visit>
  static void for_each_in(const std::vector<Part>& parts, std::size_t offset, std::size_t bytes,
                          const Visit& visit) {
    const auto end_of = [](const Part& part) { return part.offset + part.facts.bytes; };
    auto each = std::partition_point(parts.begin(), parts.end(),
                                     [&](const Part& part) { return end_of(part) <= offset; });
    for (; each != parts.end() && each->offset < offset + bytes; ++each) {
      const std::size_t start = std::max(offset, each->offset);
      visit(*each, stretch{start - each->offset, start - offset,
                           std::min(end_of(*each), offset + bytes) - start});
    }
  }

  /// Enqueues each part's `layout`. Unless `slot` is null, it holds the `wire` side of those.
  void move_by_dma(const device_stage& stage, strides strided_part::* layout, stride_of wire,
                   std::size_t offset, std::byte* slot, std::size_t bytes) const {
    for_each_in(parts_, offset, bytes, [&](const strided_part& part, const stretch& in) {
      const side_shift shift =
          slot != nullptr ? wire_at(wire, slot + in.at, in.offset) : side_shift{};
      for_each_block(part.*layout, shift, in.offset, in.bytes,
                     [&](const row_copy& block) { stage.copy_rows(block); });
    });
  }

  void move_by_kernel(const device_stage& stage, std::size_t offset, std::byte* slot,
                      std::size_t bytes) const {
    std::byte* const wire = slot != nullptr ? stage.for_kernel(slot) : nullptr;
    kernel_rows rows;
    const auto launch = [&] {
      rows.grid = reshaping_grid(stage, rows.list.threads);
      if (rows.list.size > 0) stage.launch(stage.kernels->rows, rows);
    };
    for_each_in(parts_, offset, bytes, [&](const strided_part& part, const stretch& in) {
      const strides& layout = wire != nullptr ? part.device_half : part.whole;
      side_shift shift;
      if (wire != nullptr) {
        shift = wire_at(host_side(), wire + in.at, in.offset);
      } else if (facts.crosses_link()) {
        shift = to_device_alias(layout, host_side());
      }
      while (!rows.add(layout.dst + shift.dst, layout.src + shift.src, layout.width, layout.dims,
                       in.offset, in.bytes, max_cell_bytes(stage))) {
        launch();
        rows = {};
      }
    });
    launch();
  }

  [[nodiscard]] stride_of host_side() const { return host_side_of(facts.way()); }
  [[nodiscard]] stride_of device_side() const { return device_side_of(facts.way()); }

  std::vector<strided_part> parts_;
};

CUFERRY_DETAIL_END
