#pragma once

#include <cuferry/detail/call/context.hpp>
#include <cuferry/detail/compressed/contents.hpp>
#include <cuferry/detail/cuda/driver_copy.hpp>
#include <cuferry/detail/engine/device_stage.hpp>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

CUFERRY_DETAIL_BEGIN

/// Enqueues one store or restore of a compressed buffer, on the calling thread.
///
/// The windows take turns between the call's stream and the scratch's side stream, each with half
/// of the scratch, so one window's kernel runs beside another's DMA. Every wait is for work that
/// was enqueued earlier, and nothing needs the host, so all that is enqueued can finish by itself.
class window_pipeline {
 public:
  /// `scratch` may be empty, except for a store that compresses.
  window_pipeline(const call_context& call, direction way, const compressed_contents& contents,
                  std::byte* device, const scratch_pool::lease& scratch)
      : call_(call),
        way_(way),
        contents_(contents),
        device_(device),
        scratch_(scratch),
        knows_sizes_(contents.is_filled()),
        blocks_(contents.blocks()),
        handover_(call.engine->events.take()) {
    const bool overlaps = scratch.data() != nullptr && contents.windows().size() > 1;
    streams_ = {call.options.stream, overlaps ? scratch.side_stream() : call.options.stream};
    for (std::size_t i = 0; i < streams_.size(); ++i) {
      usages_.at(i) = call.engine->streams.of(streams_.at(i), call.engine->events);
    }
    if (!contents.is_compressed()) return;
    for (std::size_t i = 0; i < blocks_.size(); ++i) {
      memory_.blocks[i] = device_alias(blocks_[i].get());
    }
    memory_.block_shift = contents.block_shift();
    memory_.record = reinterpret_cast<tiles::window_record*>(device_alias(contents.records()));
  }

  /// Whether the windows' reserved parts cross the link whole, even if the windows are smaller.
  [[nodiscard]] bool moves_reserved() const { return !knows_sizes_ && scratch_.data() != nullptr; }

  /// Has the call's stream wait for `event`.
  void follow(CUevent event) const { wait_for(event, 0); }

  /// Records `event` in the call's stream.
  void mark(const event_pool::event& event) const { record_in(event, 0); }

  /// If this throws, the caller must drain the call's stream.
  void enqueue() const {
    if (!contents_.is_compressed()) {
      move_uncompressed();
      return;
    }
    if (way_ == direction::download) fetch_states(0, 2);
    drain_on_failure(streams_[1], [&] {
      hand_over(0, 1);
      for (std::size_t i = 0; i < contents_.windows().size(); ++i) {
        way_ == direction::download ? store(i) : restore(i);
      }
      hand_over(1, 0);
    });
    scratch_.keep_until_passed(streams_[0]);
  }

 private:
  using window = compressed_contents::window;

  // Below, an `index` is that of a window, and picks its stream, its scratch and its state.

  void store(std::size_t index) const {
    const window& part = contents_.windows()[index];
    stage_of(index).launch(
        call_.kernels->encode,
        kernel_encode{grid_of(part), contents_.format, device_ + part.plain_offset,
                      part.plain_bytes, coded(index), states() + turn_of(index)});
    // A window's excess starts where that of the window before it ends.
    if (index > 0) wait_for(handover_.get(), index);
    move_excess(index);
    if (index + 1 < contents_.windows().size()) record_in(handover_, index);
    move_by_dma(index, coded(index), part.start, part.reserved);
  }

  void restore(std::size_t index) const {
    const window& part = contents_.windows()[index];
    const bool has_scratch = scratch_.data() != nullptr;
    if (has_scratch && knows_sizes_) {
      const unsigned bytes = contents_.size_of(index);
      const unsigned in_reserved = std::min(bytes, part.reserved);
      move_by_dma(index, coded(index), part.start, in_reserved);
      move_by_dma(index, coded(index) + in_reserved, contents_.records()[index].excess_start,
                  bytes - in_reserved);
    } else if (has_scratch) {
      // This kernel comes first, so the stream is not idle and the driver reads nothing early.
      fetch_states(index, 1);
      move_by_dma(index, coded(index), part.start, part.reserved);
      move_excess(index);
    }
    stage_of(index).launch(
        call_.kernels->decode,
        kernel_decode{grid_of(part), contents_.format, device_ + part.plain_offset,
                      part.plain_bytes, has_scratch ? coded(index) : nullptr, stored(index)});
  }

  void move_uncompressed() const {
    // The driver may read a small source during the call, before a store on another stream has
    // written it. A satisfied wait ahead of the copy makes it read in stream order.
    if (way_ == direction::upload && !knows_sizes_) {
      engine_state& engine = *call_.engine;
      if (engine.rings.can_gate(streams_[0]) == fallback::none) {
        stage_of(0).make_room();
        check(engine.rings.enqueue_open_gate(streams_[0]), "enqueuing a gate");
      } else {
        wait_for_earlier_work(streams_[0], engine.events);
      }
    }
    move_by_dma(0, device_, 0, contents_.plain_bytes);
  }

  /// Moves `bytes` between device memory and the blocks, from `position` on.
  void move_by_dma(std::size_t index, std::byte* device, std::size_t position,
                   std::size_t bytes) const {
    const std::size_t block_bytes = contents_.block_bytes();
    for (std::size_t done = 0, part = 0; done < bytes; done += part) {
      const std::size_t within = (position + done) % block_bytes;
      part = std::min(bytes - done, block_bytes - within);
      stage_of(index)(device + done, blocks_[(position + done) / block_bytes].get() + within, part);
    }
  }

  void move_excess(std::size_t index) const {
    const unsigned plain_bytes = contents_.windows()[index].plain_bytes;
    const launch_grid grid =
        grid_for(plain_bytes / tiles::word_bytes, max_reshaping_threads, tuning::excess_blocks);
    stage_of(index).launch(call_.kernels->excess,
                           kernel_excess{grid, way_, plain_bytes, turn_of(index), coded(index),
                                         states(), stored(index)});
  }

  /// Copies `count` records into the windows' states, by kernel.
  void fetch_states(std::size_t index, std::size_t count) const {
    device_stage upload = stage_of(index);
    upload.way = direction::upload;
    upload.kernels = call_.kernels;
    upload(reinterpret_cast<std::byte*>(states() + turn_of(index)),
           reinterpret_cast<std::byte*>(contents_.records() + index),
           count * sizeof(tiles::window_record));
  }

  void hand_over(std::size_t from, std::size_t to) const {
    if (streams_[0] == streams_[1]) return;
    record_in(handover_, from);
    wait_for(handover_.get(), to);
  }

  void record_in(const event_pool::event& event, std::size_t index) const {
    const device_stage stage = stage_of(index);
    stage.make_room();
    record(event, stage.stream);
  }

  /// The wait refers to the event's latest recording at this moment, so it may be recorded again.
  void wait_for(CUevent event, std::size_t index) const {
    const device_stage stage = stage_of(index);
    stage.make_room();
    check(driver().stream_wait_event(stage.stream, event, 0), "ordering two streams");
  }

  [[nodiscard]] device_stage stage_of(std::size_t index) const {
    return {way_, streams_.at(index % 2), nullptr, usages_.at(index % 2).get()};
  }

  static launch_grid grid_of(const window& part) {
    const unsigned blocks = (tiles::tiles_in(part.plain_bytes) - 1) / tiles::warps_per_block + 1;
    return {std::min(blocks, tuning::codec_blocks), tiles::block_threads};
  }

  static unsigned turn_of(std::size_t index) {
    return static_cast<unsigned>(index % kernel_excess::state_count);
  }

  [[nodiscard]] tiles::window_record* states() const {
    return reinterpret_cast<tiles::window_record*>(scratch_.data());
  }

  [[nodiscard]] std::byte* coded(std::size_t index) const {
    return scratch_.data() + window_states_bytes + index % 2 * window_scratch_bytes;
  }

  [[nodiscard]] tiles::stored_window stored(std::size_t index) const {
    tiles::stored_window place = memory_;
    place.reserved = contents_.windows()[index].reserved;
    place.start = contents_.windows()[index].start;
    place.record += index;
    return place;
  }

  const call_context& call_;
  const direction way_;
  const compressed_contents& contents_;
  std::byte* const device_;
  const scratch_pool::lease& scratch_;
  const bool knows_sizes_;  // The store had succeeded when this call began.
  const std::vector<compressed_contents::block> blocks_;
  const event_pool::event handover_;
  std::array<CUstream, 2> streams_{};
  std::array<std::shared_ptr<stream_usage>, 2> usages_;
  tiles::stored_window memory_{};  // The part that all windows have in common.
};

CUFERRY_DETAIL_END
