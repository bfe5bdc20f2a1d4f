#pragma once

#include <cuferry/detail/cuda/gate.hpp>
#include <cuferry/detail/cuda/stream.hpp>
#include <cuferry/detail/pipeline/engine_state.hpp>
#include <cuferry/detail/pipeline/operation.hpp>
#include <cuferry/detail/pipeline/ring.hpp>

#include <cstddef>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

CUFERRY_NAMESPACE_BEGIN
namespace detail {

/// What the stream does between two of a job's copies, in chunks done.
struct gate_steps {
  std::optional<std::size_t> write;  ///< Tell the workers of this many.
  std::optional<std::size_t> wait;   ///< Wait until they have done this many.
};

/// The gate before chunk `i`, or after the last for `i == chunks.size()`. It leaves out what nobody
/// would wait for, except in bulk, where even a satisfied wait makes the copy engine let go.
inline gate_steps gate_before(direction way, const std::vector<chunk>& chunks, std::size_t i,
                              bool yields) {
  const bool end = i == chunks.size();
  gate_steps steps;
  if (way == direction::upload) {
    if (end || i <= chunks.back().after) steps.write = i;
    if (!end) steps.wait = i + 1;
  } else if (i > 0) {
    steps.write = i;
    if (end) {
      steps.wait = i;
    } else if (yields || chunks[i].after > chunks[i - 1].after) {
      steps.wait = chunks[i].after;
    }
  }
  return steps;
}

template <class MoveChunk>
void enqueue_job(ring& path, const job& work, CUstream stream, bool yields,
                 const MoveChunk& move_chunk) {
  for (std::size_t i = 0; i <= work.chunks.size(); ++i) {
    const gate_steps steps = gate_before(work.way, work.chunks, i, yields);
    gate next;
    if (steps.write) next.write(path.stream_flag, work.step(*steps.write));
    // Until the workers finish a chunk, their flag rests on the step before the job.
    if (steps.wait) next.wait(path.host_flag, work.step(*steps.wait) - (*steps.wait == 0 ? 1 : 0));
    check(next.enqueue(stream), "enqueuing a gate");
    if (steps.write) path.last_write = work.step(*steps.write);
    if (i < work.chunks.size()) move_chunk(work.chunks[i]);
  }
}

/// Hands `work` to the workers, and then enqueues all of it. `move_chunk`
/// enqueues the move of one chunk. The caller has its turn on the ring.
///
/// The order is what rules out deadlock. Any CUDA call can block until the stream drains, for a
/// full queue or for another thread's `cudaFree`. So whatever is enqueued must be able to finish
/// without one more CUDA call from anybody.
template <class MoveChunk>
operation run_gated(engine_state& engine, ring& path, std::shared_ptr<job> work, CUstream stream,
                    bool yields, const MoveChunk& move_chunk) {
  auto done = engine.events.take();
  crew& workers = engine.rings.workers();
  workers.post(path.jobs, work);
  path.next_step = work->last_step() + 1;
  if (work->urgent) path.last_urgent_step = work->last_step();
  drain_on_failure(stream, [&] {
    try {
      enqueue_job(path, *work, stream, yields, move_chunk);
      record(done, stream);
    } catch (...) {
      path.jobs.cancel(*work);
      throw;
    }
  });
  return {engine.owner, std::move(done), {std::move(work), &path.jobs, &workers}};
}

}  // namespace detail
CUFERRY_NAMESPACE_END
