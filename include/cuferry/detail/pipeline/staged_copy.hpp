#pragma once

#include <cuferry/detail/host/line_copy.hpp>
#include <cuferry/detail/pipeline/cargo.hpp>
#include <cuferry/detail/pipeline/engine_state.hpp>
#include <cuferry/detail/pipeline/gated_driver.hpp>
#include <cuferry/detail/pipeline/queue_room.hpp>
#include <cuferry/detail/pipeline/stopwatch.hpp>
#include <cuferry/detail/plan/chunks.hpp>
#include <cuferry/detail/plan/pace.hpp>

#include <algorithm>
#include <cstddef>
#include <utility>

CUFERRY_NAMESPACE_BEGIN
namespace detail {

/// Enqueues a transfer between host and device memory through the pipeline and sets `started`, or
/// tells why it can't.
inline fallback start_staged_copy(engine_state& engine, const cargo& load,
                                  const device_stage& stage, std::size_t yield_bytes,
                                  queue_room& queue, stopwatch& timer, operation& started) {
  const std::size_t total = load.wire_bytes();
  const bool urgent = load.facts.urgency == priority::urgent;
  host_plan host = load.plan_host_stage(engine.power);
  pace& how = host.how;
  // Every staged copy has a gate at one end, so only a long one needs more.
  const bool yields = yield_bytes != 0 && total > yield_bytes;
  if (yields) how.max_chunk = std::min(how.max_chunk, yield_bytes);

  engine.rings.workers().expect(static_cast<int>(how.threads));
  const ring_turn turn =
      engine.rings.enter(stage.stream, std::min(host.lead + total, how.max_ring), urgent);
  if (turn.refusal != fallback::none) return turn.refusal;

  auto run_piece = [run = std::move(host.stage), way = stage.way, lines = how.lines, total,
                    ring_size = size_of(turn.parts)](std::size_t offset, std::byte* slot,
                                                     std::size_t bytes) {
    run(way == direction::upload ? upload_lines_at(lines, offset, total, ring_size) : lines, offset,
        slot, bytes);
    finish_lines();
  };
  auto work =
      share(new job(stage.way, plan_chunks(total, host.lead, how, turn.parts), std::move(run_piece),
                    static_cast<int>(how.threads), turn.held->next_step, urgent, timer.is_on()));
  // A step takes two entries, and so do a job's timestamps.
  const lane& ahead = turn.held->jobs;
  queue.make(load.queue_entries(stage),
             2 * (ahead.steps_until(work->last_step()) + ahead.timed_jobs()));
  started = run_gated(engine, *turn.held, work, stage.stream, yields, [&](const chunk& part) {
    timer.move(load, stage, part.offset, part.slot, part.bytes, work);
    if (&part == &work->chunks.back()) timer.stop(stage.stream, work);
  });
  return fallback::none;
}

}  // namespace detail
CUFERRY_NAMESPACE_END
