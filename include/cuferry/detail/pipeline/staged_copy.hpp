#pragma once

#include <cuferry/detail/host/line_copy.hpp>
#include <cuferry/detail/host/pages.hpp>
#include <cuferry/detail/pipeline/device_stage.hpp>
#include <cuferry/detail/pipeline/engine_state.hpp>
#include <cuferry/detail/pipeline/gated_driver.hpp>
#include <cuferry/detail/plan/chunks.hpp>
#include <cuferry/detail/plan/pace.hpp>

#include <algorithm>
#include <cstddef>
#include <memory>
#include <utility>
#include <variant>

CUFERRY_NAMESPACE_BEGIN
namespace detail {

inline host_stage fill_stage(const byte_copy& copy, caching lines, std::size_t ring_size) {
  return [=](std::size_t offset, std::byte* slot, std::size_t bytes) {
    copy_lines(upload_lines_at(lines, offset, copy.bytes, ring_size), slot, copy.src + offset,
               bytes);
  };
}

inline host_stage drain_stage(std::byte* dst, caching lines, bool untouched) {
  return [=](std::size_t offset, std::byte* slot, std::size_t bytes) {
    for (std::size_t at = 0; at < bytes; at += tuning::populate_step) {
      const std::size_t step = std::min(tuning::populate_step, bytes - at);
      if (untouched) populate(dst + offset + at, step);
      copy_lines(lines, dst + offset + at, slot + at, step);
    }
  };
}

/// Enqueues a copy between pageable and device memory through the pipeline, or tells why it can't.
inline std::variant<operation, fallback> start_staged_copy(engine_state& engine,
                                                           const byte_copy& copy,
                                                           const device_stage& move,
                                                           std::size_t yield_bytes, bool urgent) {
  const direction way = move.way;
  const bool upload = way == direction::upload;
  const bool untouched =
      !upload && copy.bytes >= tuning::populate_step && looks_untouched(copy.dst, copy.bytes);
  pace how = choose_pace(way, copy.bytes, untouched, engine.power);
  // Every staged copy has a gate at one end, so only a long one needs more.
  const bool yields = yield_bytes != 0 && copy.bytes > yield_bytes;
  if (yields) how.max_chunk = std::min(how.max_chunk, yield_bytes);
  // Page faults want whole pieces of the host's pages. Otherwise it is DMA that wants alignment.
  const std::size_t lead = untouched
                               ? address_of(copy.dst) % how.min_chunk
                               : address_of(upload ? copy.dst : copy.src) % staging_pool::alignment;

  engine.rings.workers().expect(static_cast<int>(how.threads));
  auto entered = engine.rings.enter(move.stream, std::min(lead + copy.bytes, how.max_ring), urgent);
  if (const auto* reason = std::get_if<fallback>(&entered)) return *reason;
  const ring_turn& turn = std::get<ring_turn>(entered);

  host_stage stage = upload ? fill_stage(copy, how.lines, size_of(turn.parts))
                            : drain_stage(copy.dst, how.lines, untouched);
  auto work =
      std::make_shared<job>(way, plan_chunks(copy.bytes, lead, how, turn.parts), std::move(stage),
                            static_cast<int>(how.threads), turn.held->next_step, urgent);
  const auto move_chunk = [&](const chunk& part) {
    move({upload ? copy.dst + part.offset : part.slot, upload ? part.slot : copy.src + part.offset,
          part.bytes});
  };
  return run_gated(engine, *turn.held, std::move(work), move.stream, yields, move_chunk);
}

}  // namespace detail
CUFERRY_NAMESPACE_END
