#pragma once

// A kernel that crosses the link holds its SMs for as long as the link takes, and crosses it slowly
// with narrow elements. So for bulk, DMA moves the wire between the host and device scratch, and a
// short kernel on the whole GPU moves it between there and the device side.

#include <cuferry/detail/common/tuning.hpp>
#include <cuferry/detail/engine/device_stage.hpp>
#include <cuferry/detail/shapes/shape.hpp>

#include <algorithm>
#include <cstddef>

CUFERRY_DETAIL_BEGIN

inline bool passes_through_scratch(const shape& what, const device_stage& stage) {
  return stage.scratch != nullptr && what.wants_scratch == scratch_use::wire;
}

/// Enqueues the move of a part of the wire as `shape::move` does, by way of the stage's scratch if
/// the shape wants that. The parts must come in order.
///
/// The scratch holds one *window* of the wire at a time, and the kernel runs once for each: after
/// the window's last DMA in an upload, and before its first in a download.
inline void move_wire(const shape& what, const device_stage& stage, std::size_t offset,
                      std::byte* slot, std::size_t bytes) {
  if (!passes_through_scratch(what, stage)) {
    what.move(stage, offset, slot, bytes);
    return;
  }
  device_stage dma = stage;
  dma.kernels = nullptr;
  device_stage on_device = stage;
  on_device.has_slots_on_device = true;
  const bool upload = stage.way == direction::upload;
  for (std::size_t at = offset, end = 0; at < offset + bytes; at = end) {
    const std::size_t window = round_down(at, tuning::scratch_slab);
    const std::size_t window_end = std::min(window + tuning::scratch_slab, what.wire_bytes());
    const auto reshape = [&] { what.move(on_device, window, stage.scratch, window_end - window); };
    end = std::min(offset + bytes, window_end);
    if (!upload && at == window) reshape();
    if (slot != nullptr) {
      dma(stage.scratch + (at - window), slot + (at - offset), end - at);
    } else {
      what.move_pinned_side(dma, at, stage.scratch + (at - window), end - at);
    }
    if (upload && end == window_end) reshape();
  }
}

CUFERRY_DETAIL_END
