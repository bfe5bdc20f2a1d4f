#pragma once

#include <cuferry/detail/cuda/driver_copy.hpp>
#include <cuferry/detail/shapes/converted.hpp>
#include <cuferry/detail/shapes/host_copier.hpp>
#include <cuferry/detail/shapes/strided_part.hpp>
#include <cuferry/detail/shapes/validate_strides.hpp>

#include <algorithm>
#include <array>
#include <cstddef>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

CUFERRY_DETAIL_BEGIN

/// The layout of a conversion, whose elements differ in size between the sides. Its `strides` have
/// a width of zero, so that no dimension merges into the rows.
struct conversion_layout {
  [[nodiscard]] std::size_t size_on(stride_of side) const {
    return side == dst_side ? types.dst_size : types.src_size;
  }

  /// The same elements as rows of one side's type. Only that side's strides and address hold.
  [[nodiscard]] strides rows_on(stride_of side) const {
    return {size_on(side), elements.dims, elements.dst, elements.src};
  }

  /// The layout between one side and its elements laid end to end.
  [[nodiscard]] strides half_on(stride_of side) const {
    return with_wire_as(side == dst_side ? src_side : dst_side, rows_on(side));
  }

  [[nodiscard]] bool is_contiguous() const {
    return half_on(dst_side).dims.empty() && half_on(src_side).dims.empty();
  }

  [[nodiscard]] bool is_aligned_on(stride_of side) const {
    std::size_t bits = elements.lowest(side);
    for (const dimension& each : elements.dims) bits |= each.*side;
    return bits % size_on(side) == 0;
  }

  strides elements;
  conversion types;
};

/// Checks a strided conversion, whose `given` width is ignored. Gives nothing if it is empty.
inline std::optional<conversion_layout> check_conversion(const char* call, strides given,
                                                         const conversion& types) {
  given.width = 0;
  conversion_layout layout{std::move(given), types};
  if (!validate_strides(call, layout.rows_on(dst_side), types.src_size)) return std::nullopt;
  if (layout.elements.rows() > PTRDIFF_MAX / types.src_size) {
    reject(call, text("%zu elements wrap the address space", layout.elements.rows()));
  }
  for (const stride_of side : {dst_side, src_side}) validate_span(call, layout.rows_on(side), side);
  layout.elements = in_order_of(dst_side, std::move(layout.elements));
  const strides to = layout.rows_on(dst_side);
  const strides from = layout.rows_on(src_side);
  validate_destination(call, to);
  validate_apart(call, pointer_to(to.lowest(dst_side)), to.span(dst_side),
                 pointer_to(from.lowest(src_side)), from.span(src_side));
  return layout;
}

/// Strided elements that change type on the way. As in a `converted_shape`, the end with the wider
/// type converts where it can. The wire holds the elements packed.
class strided_conversion_shape final : public shape {
 public:
  /// `dst` and `src` describe each side's span.
  strided_conversion_shape(const call_context& call, const memory_info& dst, const memory_info& src,
                           conversion_layout layout)
      : shape(call.facts_of(side_kind(dst), side_kind(src), 0),
              call.is_local(dst) && call.is_local(src), dst.range()),
        layout_(std::move(layout)),
        count_(layout_.elements.rows()),
        reachable_(call.kernel_reaches(dst, src)) {
    const bool aligned = layout_.is_aligned_on(dst_side) && layout_.is_aligned_on(src_side);
    choose_converter(call, facts, layout_.types, count_ * layout_.types.dst_size,
                     reachable_ && aligned);
    kernel_converts_ = facts.needs_kernel;
    wire_size_ = layout_.size_on(kernel_converts_ ? host_side() : device_side());
    facts.bytes = count_ * wire_size_;
    if (facts.crosses_link()) plan_for_link(call);
  }

  [[nodiscard]] bool kernel_reaches(const call_context&) const override { return reachable_; }

  void advise_huge_pages() const override {
    detail::advise_huge_pages(pointer_to(dst_span.start), dst_span.end - dst_span.start);
  }

  [[nodiscard]] host_plan plan_host_stage(const cpu_resources& resources) const override {
    const strides half = layout_.half_on(host_side());
    if (kernel_converts_ && half.dims.empty()) {
      return plan_plain_stage(facts.way(), pointer_to(half.lowest(host_side())), facts.bytes, 0,
                              link_line, resources);
    }
    const std::size_t effort =
        facts.bytes + (kernel_converts_ ? 0 : half.bytes()) + half.rows() * tuning::row_cost;
    const chunk_sizes sizes = with_effort(
        choose_chunk_sizes(facts.way(), facts.bytes, false, resources), effort, resources);
    return {sizes, 0,
            [host = std::make_shared<const host_copier>(half), types = layout_.types,
             converts = !kernel_converts_,
             way = facts.way()](caching lines, auto offset, std::byte* slot, auto bytes) {
              if (!converts) {
                host->stage(way, lines, offset, slot, bytes);
              } else if (way == direction::upload) {
                produce_lines(lines, slot, bytes, [&](auto at, std::byte* buffer, auto size) {
                  gather(*host, types, (offset + at) / types.dst_size, buffer,
                         size / types.dst_size);
                });
              } else {
                scatter(*host, types, offset / types.src_size, slot, bytes / types.src_size);
              }
            }};
  }

  void move(const device_stage& stage, std::size_t offset, std::byte* slot,
            std::size_t bytes) const override {
    if (kernel_converts_) {
      convert_by_kernel(stage, offset, slot, bytes);
      return;
    }
    const strides half = layout_.half_on(device_side());
    if (stage.kernels == nullptr) {
      for_each_block(half, wire_at(host_side(), slot, offset), offset, bytes,
                     [&](const row_copy& block) { stage.copy_rows(block); });
      return;
    }
    const side_shift shift = wire_at(host_side(), stage.for_kernel(slot), offset);
    kernel_rows rows;
    rows.add(half.dst + shift.dst, half.src + shift.src, half.width, half.dims, offset, bytes,
             max_cell_bytes(stage));
    rows.grid = reshaping_grid(stage, rows.list.threads);
    stage.launch(stage.kernels->rows, rows);
  }

  void move_pinned_side(const device_stage& dma, std::size_t offset, std::byte* scratch,
                        std::size_t bytes) const override {
    for_each_block(layout_.half_on(host_side()), wire_at(device_side(), scratch, offset), offset,
                   bytes, [&](const row_copy& block) { dma.copy_rows(block); });
  }

  void copy_without_staging(CUstream stream) const override {
    // The driver copies the device's side, so that side's order takes the fewest calls.
    conversion_layout ordered = layout_;
    ordered.elements = in_order_of(device_side(), layout_.elements);
    const std::size_t most = std::min(count_, tuning::unstaged_elements);
    std::vector<std::byte> before(most * layout_.types.src_size);
    std::vector<std::byte> after(most * layout_.types.dst_size);
    const host_copier from(ordered.half_on(src_side));
    const host_copier to(ordered.half_on(dst_side));
    const auto copy_now = [&](const host_copier& half, memory_kind kind, stride_of wire,
                              std::byte* packed, std::size_t offset, std::size_t bytes) {
      if (kind != memory_kind::device) {
        half.copy(caching::keep, wire_at(wire, packed, offset), offset, bytes);
        return;
      }
      for_each_block(half.layout(), wire_at(wire, packed, offset), offset, bytes,
                     [&](const row_copy& block) { enqueue_driver_copy(block, stream); });
      synchronize(stream);
    };
    const auto [dst_size, src_size, convert, launcher] = layout_.types;
    for (std::size_t at = 0; at < count_; at += most) {
      const std::size_t count = std::min(most, count_ - at);
      copy_now(from, facts.src, dst_side, before.data(), at * src_size, count * src_size);
      convert(after.data(), before.data(), count);
      copy_now(to, facts.dst, src_side, after.data(), at * dst_size, count * dst_size);
    }
  }

 private:
  /// The CPU converts this many elements at a time, in a buffer that stays in its first-level
  /// cache.
  static constexpr std::size_t step = 1024;
  using step_buffer = std::array<std::byte, step * sizeof(double)>;

  /// Converts `count` of the host's elements, from number `first` on, into `packed`.
  static void gather(const host_copier& host, const conversion& types, std::size_t first,
                     std::byte* packed, std::size_t count) {
    step_buffer buffer;
    for (std::size_t at = 0; at < count; at += step) {
      const std::size_t taken = std::min(step, count - at);
      const std::size_t offset = (first + at) * types.src_size;
      host.copy(caching::keep, wire_at(dst_side, buffer.data(), offset), offset,
                taken * types.src_size);
      types.on_host(packed + at * types.dst_size, buffer.data(), taken);
    }
  }

  /// The reverse of `gather`.
  static void scatter(const host_copier& host, const conversion& types, std::size_t first,
                      const std::byte* packed, std::size_t count) {
    step_buffer buffer;
    for (std::size_t at = 0; at < count; at += step) {
      const std::size_t taken = std::min(step, count - at);
      const std::size_t offset = (first + at) * types.dst_size;
      types.on_host(buffer.data(), packed + at * types.src_size, taken);
      host.copy(caching::keep, wire_at(src_side, buffer.data(), offset), offset,
                taken * types.dst_size);
    }
  }

  /// Chooses the order of the wire, and what the device stage needs for that.
  void plan_for_link(const call_context& call) {
    const bool may_launch = reachable_ && call.may_launch(facts);
    layout_.elements = in_order_of(may_launch ? host_side() : device_side(), layout_.elements);
    const strides on_host = layout_.half_on(host_side());
    if (kernel_converts_) {
      facts.needs_host = !call.capturing && !suits_dma(on_host);
    } else {
      const strides on_device = layout_.half_on(device_side());
      facts.needs_kernel = may_launch && !suits_dma(on_device);
      facts.driver_calls = on_device.dma_calls();
      facts.driver_rows = on_device.rows();
    }
    if (facts.passes_through_cpu() || suits_dma(on_host)) reshape_in_scratch_if_large(wire_size_);
  }

  void convert_by_kernel(const device_stage& stage, std::size_t offset, std::byte* slot,
                         std::size_t bytes) const {
    strides all = layout_.elements;
    side_shift shift;
    if (slot != nullptr) {
      shift = wire_at(host_side(), stage.for_kernel(slot), offset);
      all.start(host_side()) = 0;
      std::size_t packed = wire_size_;
      for (dimension& each : all.dims)
        each.*host_side() = std::exchange(packed, packed * each.extent);
    } else if (facts.crosses_link()) {
      shift = to_device_alias(all, host_side());
    }
    kernel_conversion work{};
    const auto element = static_cast<std::uint16_t>(layout_.types.src_size);
    work.strided.add({all.dst + shift.dst, all.src + shift.src, offset / wire_size_,
                      bytes / wire_size_, 0, element, 0, 0},
                     all.dims, max_cell_bytes(stage) / wire_size_);
    work.grid = reshaping_grid(stage, work.strided.threads);
    stage.launch(layout_.types.on_device, work);
  }

  [[nodiscard]] stride_of host_side() const { return host_side_of(facts.way()); }
  [[nodiscard]] stride_of device_side() const { return device_side_of(facts.way()); }

  conversion_layout layout_;
  std::size_t count_;
  bool reachable_;
  bool kernel_converts_ = false;
  std::size_t wire_size_ = 0;  // The bytes of an element on the wire.
};

CUFERRY_DETAIL_END
