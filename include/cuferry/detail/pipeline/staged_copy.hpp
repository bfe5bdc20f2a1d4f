#pragma once

#include <cuferry/detail/host/line_copy.hpp>
#include <cuferry/detail/pipeline/cargo.hpp>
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

/// Enqueues a transfer between host and device memory through the pipeline, or tells why it can't.
inline std::variant<operation, fallback> start_staged_copy(engine_state& engine, const cargo& load,
                                                           const device_stage& stage,
                                                           std::size_t yield_bytes) {
  const std::size_t total = load.wire_bytes();
  const bool urgent = load.facts.urgency == priority::urgent;
  host_plan host = load.plan_host_stage(engine.power);
  pace& how = host.how;
  // Every staged copy has a gate at one end, so only a long one needs more.
  const bool yields = yield_bytes != 0 && total > yield_bytes;
  if (yields) how.max_chunk = std::min(how.max_chunk, yield_bytes);

  engine.rings.workers().expect(static_cast<int>(how.threads));
  auto entered =
      engine.rings.enter(stage.stream, std::min(host.lead + total, how.max_ring), urgent);
  if (const auto* reason = std::get_if<fallback>(&entered)) return *reason;
  const ring_turn& turn = std::get<ring_turn>(entered);

  auto run_piece = [run = std::move(host.stage), way = stage.way, lines = how.lines, total,
                    ring_size = size_of(turn.parts)](std::size_t offset, std::byte* slot,
                                                     std::size_t bytes) {
    run(way == direction::upload ? upload_lines_at(lines, offset, total, ring_size) : lines, offset,
        slot, bytes);
    finish_lines();
  };
  auto work = std::make_shared<job>(stage.way, plan_chunks(total, host.lead, how, turn.parts),
                                    std::move(run_piece), static_cast<int>(how.threads),
                                    turn.held->next_step, urgent);
  engine.make_room(stage.stream, turn.held->jobs.steps_until(work->last_step()),
                   load.queue_entries(stage));
  return run_gated(
      engine, *turn.held, std::move(work), stage.stream, yields,
      [&](const chunk& part) { load.move(stage, part.offset, part.slot, part.bytes); });
}

}  // namespace detail
CUFERRY_NAMESPACE_END
