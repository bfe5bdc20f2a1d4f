#pragma once

#include <cuferry/detail/call/context.hpp>
#include <cuferry/detail/cpu/row_copy.hpp>
#include <cuferry/detail/cuda/dma.hpp>
#include <cuferry/detail/cuda/driver_copy.hpp>
#include <cuferry/detail/shapes/piece_list.hpp>
#include <cuferry/detail/shapes/plain_stage.hpp>
#include <cuferry/detail/shapes/shape.hpp>

#include <algorithm>
#include <cstddef>
#include <memory>
#include <utility>
#include <vector>

CUFERRY_DETAIL_BEGIN

/// The pieces of a batch that share a `piece_class`, and so travel as one transfer. Where one side
/// is pageable, the workers gather the pieces into slots, or scatter them from slots.
class pieces_shape final : public shape {
 public:
  pieces_shape(const call_context& call, piece_list list)
      : shape(call.facts_of(list.category().dst(), list.category().src(), list.bytes()),
              list.category().by() != reach::driver, list.dst_span()),
        reachable_(list.category().by() == reach::kernel && facts.has(memory_kind::device)),
        pieces_(std::make_shared<piece_list>(std::move(list))) {
    padding = pieces_->wire_bytes() - facts.bytes;
    facts.driver_calls = pieces_->size();
    copy_facts as_moved = facts;
    as_moved.driver_calls = pieces_->runs();
    for (memory_kind* side : {&as_moved.dst, &as_moved.src}) {
      // The device stage sees a pinned slot in place of a pageable side.
      if (*side == memory_kind::pageable) *side = memory_kind::pinned;
    }
    batched_ = call.engine->batches && reachable_ && !call.capturing &&
               !is_default_stream(call.options.stream) && batch_beats_loop(as_moved);
    facts.kernel_saving = dma_overhead(pieces_->runs(), 0);
    facts.needs_kernel =
        reachable_ && !suits_dma(pieces_->runs(), facts.bytes, batched_) && call.may_launch(facts);
  }

  [[nodiscard]] bool kernel_reaches(const call_context&) const override { return reachable_; }

  void advise_huge_pages() const override {
    for (std::size_t i = 0; pieces_->category().large() && i < pieces_->size(); ++i) {
      detail::advise_huge_pages((*pieces_)[i].dst, (*pieces_)[i].bytes);
    }
  }

  [[nodiscard]] host_plan plan_host_stage(const cpu_resources& resources) const override {
    const byte_copy& sample = (*pieces_)[pieces_->size() / 2];
    const bool untouched = !is_upload() && needs_populating(sample.dst, sample.bytes, resources);
    chunk_sizes sizes = choose_chunk_sizes(facts.way(), wire_bytes(), untouched, resources);
    if (!pieces_->category().large()) {
      sizes = with_effort(sizes, facts.bytes + pieces_->size() * tuning::piece_cost, resources);
    }
    if (is_upload()) {
      return {sizes, 0, [list = pieces_](caching lines, auto offset, std::byte* slot, auto bytes) {
                list->for_each_part(offset, bytes, [&](byte_copy part, auto at, const auto* next) {
                  if (next != nullptr) prefetch_start(next->src, next->bytes);
                  copy_lines(lines, slot + at, part.src, part.bytes);
                });
              }};
    }
    return {sizes, 0,
            [list = pieces_, untouched](caching lines, auto offset, std::byte* slot, auto bytes) {
              list->for_each_part(offset, bytes, [&](byte_copy part, auto at, const auto* next) {
                // Only the next piece's first and last lines are prefetched, because only the lines
                // at a piece's ends are read before they are written.
                if (next != nullptr) __builtin_prefetch(next->dst, 1);
                if (next != nullptr) __builtin_prefetch(next->dst + next->bytes - 1, 1);
                drain_lines(lines, untouched, {part.dst, slot + at, part.bytes});
              });
            }};
  }

  void move(const device_stage& stage, std::size_t offset, std::byte* slot,
            std::size_t bytes) const override {
    if (stage.kernels != nullptr) {
      move_by_kernel(stage, offset, slot, bytes);
      return;
    }
    std::vector<byte_copy> parts;
    if (batched_) parts.reserve(std::min(pieces_->runs(), max_batch_call));
    list_parts(offset, slot, bytes,
               [&](const byte_copy& part) { batched_ ? parts.push_back(part) : stage(part); });
    if (parts.size() == 1) stage(parts.front());
    if (parts.size() > 1) stage.copy_batch(parts.data(), parts.size());
  }

  void copy_without_staging(CUstream stream) const override {
    for (std::size_t i = 0; i < pieces_->size(); ++i) enqueue_driver_copy((*pieces_)[i], stream);
  }

 private:
  /// Calls `take` for each part, with `slot` as the host side unless that is null. Parts that are
  /// neighbours both in the slot and on the device become one.
  template <class Take>
  void list_parts(std::size_t offset, std::byte* slot, std::size_t bytes, const Take& take) const {
    byte_copy run{};
    pieces_->for_each_part(offset, bytes, [&](byte_copy part, std::size_t at, const byte_copy*) {
      if (slot != nullptr && is_upload()) part.src = slot + at;
      if (slot != nullptr && !is_upload()) part.dst = slot + at;
      if (slot != nullptr && continues(run, part)) {
        run.bytes += part.bytes;
        return;
      }
      if (run.bytes != 0) take(run);
      assign(run, part);
    });
    if (run.bytes != 0) take(run);
  }

  void move_by_kernel(const device_stage& stage, std::size_t offset, std::byte* slot,
                      std::size_t bytes) const {
    const std::size_t most = warp_piece(bytes, reshaping_grid(stage, bytes).size() / warp_size);
    const std::uintptr_t shift = slot == nullptr ? pieces_->alias_shift() : 0;
    const bool upload = is_upload();
    std::vector<byte_copy> parts;
    parts.reserve(std::min(pieces_->runs() + bytes / most, stage.kernels->max_pieces));
    const auto launch = [&] {
      stage.launch(stage.kernels->pieces,
                   kernel_pieces{parts.data(), parts.size(), stage.way,
                                 reshaping_grid(stage, parts.size() * warp_size)},
                   1 + parts.size() / tuning::kernel_pieces_per_entry);
      parts.clear();
    };
    list_parts(
        offset, slot != nullptr ? device_alias(slot) : nullptr, bytes, [&](const byte_copy& part) {
          std::byte* const dst = pointer_to(address_of(part.dst) + (upload ? 0 : shift));
          const std::byte* const src = pointer_to(address_of(part.src) + (upload ? shift : 0));
          for (std::size_t at = 0; at < part.bytes; at += most) {
            assign(parts.emplace_back(), {dst + at, src + at, std::min(most, part.bytes - at)});
            // The first launches run while the rest is listed.
            if (parts.size() == stage.kernels->max_pieces) launch();
          }
        });
    if (!parts.empty()) launch();
  }

  bool reachable_;
  bool batched_ = false;
  std::shared_ptr<const piece_list> pieces_;
};

CUFERRY_DETAIL_END
