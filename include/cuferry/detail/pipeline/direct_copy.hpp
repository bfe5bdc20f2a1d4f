#pragma once

#include <cuferry/detail/cuda/driver_copy.hpp>
#include <cuferry/detail/pipeline/device_stage.hpp>
#include <cuferry/detail/pipeline/engine_state.hpp>
#include <cuferry/detail/plan/tuning.hpp>

#include <algorithm>
#include <cstddef>

CUFERRY_NAMESPACE_BEGIN
namespace detail {

/// Enqueues a copy between pinned and device memory. DMA lets other streams' copies through after
/// each `yield_bytes`, unless that is zero. If it throws, what it did enqueue has finished.
inline void enqueue_direct_copy(engine_state& engine, const byte_copy& copy,
                                const device_stage& move, std::size_t yield_bytes) {
  const auto can_gate = [&] { return engine.rings.can_gate(move.stream) == fallback::none; };
  std::size_t step = move.kernels != nullptr ? tuning::max_kernel_bytes : copy.bytes;
  if (yield_bytes != 0 && copy.bytes > yield_bytes && can_gate()) step = yield_bytes;
  // Blocking here instead of on a full queue keeps the driver's locks free for other threads.
  if (copy.bytes / step > tuning::max_queued_steps)
    wait_for_earlier_work(move.stream, engine.events);

  const auto move_from = [&](std::size_t at) {
    const std::size_t bytes = std::min(step, copy.bytes - at);
    // The copy engine stays with a stream that has a copy ready; a satisfied wait makes it let go.
    if (yield_bytes != 0 && engine.turns.is_over(move.stream, bytes, yield_bytes) && can_gate()) {
      check(engine.rings.enqueue_open_gate(move.stream), "enqueuing a gate");
    }
    move({copy.dst + at, copy.src + at, bytes});
  };
  move_from(0);
  drain_on_failure(move.stream, [&] {
    for (std::size_t at = step; at < copy.bytes; at += step) move_from(at);
  });
}

}  // namespace detail
CUFERRY_NAMESPACE_END
