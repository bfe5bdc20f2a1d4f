#pragma once

#include <cuferry/detail/pipeline/cargo.hpp>
#include <cuferry/detail/pipeline/device_stage.hpp>
#include <cuferry/detail/pipeline/engine_state.hpp>
#include <cuferry/detail/pipeline/queue_room.hpp>
#include <cuferry/detail/pipeline/stopwatch.hpp>
#include <cuferry/detail/plan/tuning.hpp>

#include <algorithm>
#include <cstddef>

CUFERRY_NAMESPACE_BEGIN
namespace detail {

/// Enqueues a transfer that needs no CPU. DMA lets other streams' copies through after each
/// `yield_bytes`, unless that is zero. A capture has no `queue`. If it throws, what it did enqueue
/// has finished.
inline void enqueue_direct_copy(engine_state& engine, const cargo& load, const device_stage& stage,
                                std::size_t yield_bytes, queue_room* queue, stopwatch& timer) {
  const bool capturing = queue == nullptr;
  const auto can_gate = [&] { return engine.rings.can_gate(stage.stream) == fallback::none; };
  const std::size_t total = load.wire_bytes();
  std::size_t step = stage.kernels != nullptr ? tuning::max_kernel_bytes : total;
  if (yield_bytes != 0 && total > yield_bytes && can_gate()) step = yield_bytes;
  if (!capturing) queue->make(2 * (total / step) + load.queue_entries(stage));

  // The driver reads a small pinned source during the call if the stream itself is idle, even while
  // one that it follows has yet to write it. With a satisfied wait ahead of the copy, it doesn't.
  if (stage.kernels == nullptr && load.facts.may_be_read_early() && !capturing &&
      may_follow_others(stage.stream, engine.events)) {
    if (can_gate()) {
      check(engine.rings.enqueue_open_gate(stage.stream), "enqueuing a gate");
    } else {
      wait_for_earlier_work(stage.stream, engine.events);
    }
  }

  const auto move_all = [&] {
    for (std::size_t at = 0; at < total; at += step) {
      const std::size_t bytes = std::min(step, total - at);
      // The copy engine stays with a stream that has a copy ready. This makes it let go.
      if (yield_bytes != 0 && engine.turns.is_over(stage.stream, bytes, yield_bytes) &&
          can_gate()) {
        check(engine.rings.enqueue_open_gate(stage.stream), "enqueuing a gate");
      }
      timer.move(load, stage, at, nullptr, bytes);
    }
  };
  // A lone copy that the driver refuses leaves nothing to wait for.
  const bool is_lone = stage.kernels == nullptr && load.facts.driver_calls == 1 && step == total &&
                       !timer.started_early();
  if (is_lone || capturing) {
    move_all();
  } else {
    drain_on_failure(stage.stream, move_all);
  }
}

}  // namespace detail
CUFERRY_NAMESPACE_END
