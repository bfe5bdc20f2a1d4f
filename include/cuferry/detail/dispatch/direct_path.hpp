#pragma once

#include <cuferry/detail/common/tuning.hpp>
#include <cuferry/detail/dispatch/scratch_path.hpp>
#include <cuferry/detail/engine/device_stage.hpp>
#include <cuferry/detail/engine/state.hpp>
#include <cuferry/detail/shapes/shape.hpp>

#include <algorithm>
#include <cstddef>

CUFERRY_DETAIL_BEGIN

/// Enqueues a transfer that goes straight between its two buffers, with no work for the CPU. After
/// each `yield_bytes` of DMA the stream lets other streams use the copy engine, unless
/// `yield_bytes` is zero. If this throws, whatever it did enqueue has finished.
inline void enqueue_direct_copy(engine_state& engine, const shape& what, const device_stage& stage,
                                std::size_t yield_bytes, bool capturing) {
  const auto can_gate = [&] { return engine.rings.can_gate(stage.stream) == fallback::none; };
  const auto enqueue_open_gate = [&] {
    stage.make_room();
    check(engine.rings.enqueue_open_gate(stage.stream), "enqueuing a gate");
  };
  const std::size_t total = what.wire_bytes();
  std::size_t step = stage.kernels != nullptr ? tuning::max_kernel_bytes : total;
  if (yield_bytes != 0 && total > yield_bytes && can_gate()) step = yield_bytes;

  // If the stream itself is idle, the driver reads a small pinned source during the call, even
  // while another stream that this one follows has yet to write that source. A satisfied wait ahead
  // of the copy makes the driver read the source in stream order.
  const bool reads_by_dma = stage.kernels == nullptr || passes_through_scratch(what, stage);
  if (reads_by_dma && what.facts.may_be_read_early() && !capturing &&
      may_follow_others(stage.stream, engine.events)) {
    if (can_gate()) {
      enqueue_open_gate();
    } else {
      wait_for_earlier_work(stage.stream, engine.events);
    }
  }

  const auto move_all = [&] {
    for (std::size_t at = 0; at < total; at += step) {
      const std::size_t bytes = std::min(step, total - at);
      // The copy engine stays with a stream that has a copy ready. A wait, even a satisfied one,
      // makes the copy engine let go of this stream and serve others.
      if (yield_bytes != 0 && stage.usage->should_yield(bytes, yield_bytes) && can_gate()) {
        enqueue_open_gate();
      }
      move_wire(what, stage, at, nullptr, bytes);
    }
  };
  // If the transfer is a single driver call and that call fails, no copy was enqueued, so there is
  // no need to wait for the stream.
  const bool is_lone = stage.kernels == nullptr && what.facts.driver_calls == 1 && step == total;
  if (is_lone || capturing) {
    move_all();
  } else {
    drain_on_failure(stage.stream, move_all);
  }
}

CUFERRY_DETAIL_END
