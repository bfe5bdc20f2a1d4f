#pragma once

#include <cuferry/detail/cpu/line_copy.hpp>
#include <cuferry/detail/cuda/driver_copy.hpp>
#include <cuferry/detail/kernels/conversion_table.hpp>
#include <cuferry/detail/kernels/convert_logic.hpp>
#include <cuferry/detail/shapes/plain_stage.hpp>
#include <cuferry/detail/shapes/shape.hpp>
#include <cuferry/detail/shapes/validate.hpp>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <vector>

CUFERRY_DETAIL_BEGIN

/// Whether a kernel should convert, rather than the CPU, given the size of an element on each side.
inline bool converts_better_on_device(const call_context& call, const copy_facts& facts,
                                      const conversion& types) {
  if (!facts.crosses_link()) return facts.has(memory_kind::device);
  const bool is_pinned = facts.has(memory_kind::pinned);
  if (is_pinned && call.capturing) return true;
  if (types.dst_size == types.src_size) return is_pinned;
  const bool lags = facts.wanted == route::automatic && call.engine->kernels.slow(facts.way());
  return (types.src_size < types.dst_size) == (facts.way() == direction::upload) && !lags;
}

/// Sets the facts that say who converts `dst_bytes`. `reachable` says that a kernel could.
inline void choose_converter(const call_context& call, copy_facts& facts, const conversion& types,
                             std::size_t dst_bytes, bool reachable) {
  facts.kernel_saving =
      std::chrono::nanoseconds(1 + dst_bytes / tuning::unaided_conversion_bytes_per_ns);
  // DMA can't convert within a device. So the kernels are loaded even if the policy doesn't ask for
  // that, as the first launch of any kernel would load it.
  if (reachable && facts.dst == memory_kind::device && facts.src == memory_kind::device) {
    call.load_kernels();
  }
  facts.needs_kernel =
      reachable && converts_better_on_device(call, facts, types) && call.may_launch(facts);
  facts.needs_host = !facts.needs_kernel;
}

/// A range whose elements change type on the way. Where it can, the end with the wider type does
/// the conversion, so that the narrower type crosses the link. A kernel converts if
/// `facts.needs_kernel` is set, and the CPU otherwise.
class converted_shape final : public shape {
 public:
  converted_shape(const call_context& call, const memory_info& dst, const memory_info& src,
                  const conversion& types)
      : shape(call.facts_of(side_kind(dst), side_kind(src), 0),
              call.is_local(dst) && call.is_local(src), dst.range()),
        dst_(pointer_to(address_of(dst.data))),
        src_(pointer_to(address_of(src.data))),
        count_(dst.bytes / types.dst_size),
        types_(types),
        reachable_(call.kernel_reaches(dst, src)) {
    choose_converter(call, facts, types, dst.bytes, reachable_);
    facts.bytes = count_ * wire_size();
  }

  [[nodiscard]] bool kernel_reaches(const call_context&) const override { return reachable_; }

  void advise_huge_pages() const override {
    detail::advise_huge_pages(dst_, count_ * types_.dst_size);
  }

  [[nodiscard]] host_plan plan_host_stage(const cpu_resources& resources) const override {
    if (facts.needs_kernel) {
      // With this lead, a group of elements that is aligned on the device is aligned in the slot
      // too, so the kernel can move it in one access.
      const std::size_t lead = address_of(device()) / device_size() % link_line * host_size();
      return plan_plain_stage(facts.way(), host(), facts.bytes, lead, host_size(), resources);
    }
    const std::size_t host_bytes = count_ * host_size();
    const bool untouched = !is_upload() && needs_populating(dst_, host_bytes, resources);
    const chunk_sizes sizes =
        with_effort(choose_chunk_sizes(facts.way(), facts.bytes, untouched, resources),
                    facts.bytes + host_bytes, resources);
    return {sizes, round_down(dma_lead(device()), device_size()),
            [types = types_, host = host(), upload = is_upload(), untouched](
                caching lines, std::size_t offset, std::byte* slot, std::size_t bytes) {
              const std::size_t wire_size = upload ? types.dst_size : types.src_size;
              const std::size_t first = offset / wire_size;
              std::byte* const to = upload ? slot : host + first * types.dst_size;
              const std::byte* const from = upload ? host + first * types.src_size : slot;
              convert_lines(lines, untouched, types,
                            {to, from, bytes / wire_size * types.dst_size});
            }};
  }

  void move(const device_stage& stage, std::size_t offset, std::byte* slot,
            std::size_t bytes) const override {
    if (!facts.needs_kernel) {
      stage(device() + offset, slot, bytes);
      return;
    }
    const std::size_t first = offset / wire_size();
    kernel_conversion work{
        dst_ + first * types_.dst_size, src_ + first * types_.src_size, bytes / wire_size(), 0, {}};
    const std::byte* near = is_upload() ? work.src : work.dst;
    if (facts.crosses_link()) {
      std::byte* const alias = device_alias(slot != nullptr ? slot : near);
      near = is_upload() ? work.src = alias : work.dst = alias;
    }
    work.head = std::min(work.count, (0 - address_of(near)) % link_line / host_size());
    work.grid = reshaping_grid(stage, work.count / 4);
    stage.launch(types_.on_device, work);
  }

  void copy_without_staging(CUstream stream) const override {
    const bool fetches = facts.src == memory_kind::device;
    const bool sends = facts.dst == memory_kind::device;
    const std::size_t most = std::min(count_, tuning::unstaged_elements);
    std::vector<std::byte> before(fetches ? most * types_.src_size : 0);
    std::vector<std::byte> after(sends ? most * types_.dst_size : 0);
    const auto copy_now = [&](const byte_copy& part) {
      enqueue_driver_copy(part, stream);
      synchronize(stream);
    };
    for (std::size_t at = 0; at < count_; at += most) {
      const std::size_t count = std::min(most, count_ - at);
      std::byte* const to = dst_ + at * types_.dst_size;
      const std::byte* const from = src_ + at * types_.src_size;
      if (fetches) copy_now({before.data(), from, count * types_.src_size});
      types_.on_host(sends ? after.data() : to, fetches ? before.data() : from, count);
      if (sends) copy_now({to, after.data(), count * types_.dst_size});
    }
  }

 private:
  /// Converts `part` on the CPU. `part.bytes` counts the bytes of the destination.
  static void convert_lines(caching lines, bool untouched, const conversion& types,
                            const byte_copy& part) {
    write_in_steps(untouched, part.dst, part.bytes, [&](std::size_t start, std::size_t step) {
      produce_lines(lines, part.dst + start, step, [&](auto at, std::byte* buffer, auto bytes) {
        const std::size_t first = (start + at) / types.dst_size;
        types.on_host(buffer, part.src + first * types.src_size, bytes / types.dst_size);
      });
    });
  }

  [[nodiscard]] std::byte* host() const { return is_upload() ? src_ : dst_; }
  [[nodiscard]] std::byte* device() const { return is_upload() ? dst_ : src_; }
  [[nodiscard]] std::size_t host_size() const {
    return is_upload() ? types_.src_size : types_.dst_size;
  }
  [[nodiscard]] std::size_t device_size() const {
    return is_upload() ? types_.dst_size : types_.src_size;
  }
  [[nodiscard]] std::size_t wire_size() const {
    return facts.needs_kernel ? host_size() : device_size();
  }

  std::byte* dst_;
  std::byte* src_;
  std::size_t count_;
  conversion types_;
  bool reachable_;
};

CUFERRY_DETAIL_END
