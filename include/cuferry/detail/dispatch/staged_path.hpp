#pragma once

#include <cuferry/detail/cpu/line_copy.hpp>
#include <cuferry/detail/cuda/gate.hpp>
#include <cuferry/detail/dispatch/scratch_path.hpp>
#include <cuferry/detail/engine/operation.hpp>
#include <cuferry/detail/engine/state.hpp>
#include <cuferry/detail/shapes/shape.hpp>
#include <cuferry/detail/staging/chunk_plan.hpp>
#include <cuferry/detail/staging/chunk_sizes.hpp>
#include <cuferry/detail/staging/pending_downloads.hpp>
#include <cuferry/detail/staging/ring.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

CUFERRY_DETAIL_BEGIN

/// What the stream does at the *gate* between two chunks of a job. Both values count chunks.
struct gate_steps {
  std::optional<std::size_t> write;  ///< Tell the workers that the stream has done this many.
  std::optional<std::size_t> wait;   ///< Wait until the workers have done this many.
};

/// The gate before chunk `i`, or after the last chunk for `i == chunks.size()`. It leaves out
/// writes that the workers would not wait for, and waits that an earlier gate has covered. A copy
/// that `yields` keeps such waits, because even a satisfied wait makes the copy engine serve other
/// streams.
inline gate_steps gate_before(direction way, const std::vector<chunk>& chunks, std::size_t i,
                              bool yields) {
  const bool end = i == chunks.size();
  gate_steps steps;
  if (way == direction::upload) {
    if (i <= chunks.back().after) steps.write = i;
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

/// What the workers run for each slice of a wire of `total` bytes. It takes the stage out of
/// `host`.
inline host_stage slices_of(host_plan& host, direction way, std::size_t total,
                            std::size_t ring_size) {
  return [run = std::move(host.stage), lines = host.sizes.lines, way, total, ring_size](
             std::size_t offset, std::byte* slot, std::size_t bytes) {
    run(way == direction::upload ? upload_lines_at(lines, offset, total, ring_size) : lines, offset,
        slot, bytes);
    finish_lines();
  };
}

/// Enqueues one transfer that the workers take through a ring of pinned memory. It lives on the
/// calling thread during the call, and keeps the stream's ring locked against other callers.
///
/// Usually the stream waits for the workers at gates. In an *ungated* transfer the calling thread
/// waits for them instead, runs slices beside them, and enqueues each chunk when it is ready. Such
/// a transfer finishes even if no worker ever joins in.
class staged_copy {
 public:
  /// `stream_has_drained` says that the caller waits for the host's part anyway, and that all the
  /// stream's earlier work has run.
  staged_copy(engine_state& engine, const shape& what, const device_stage& stage,
              std::size_t yield_bytes, bool stream_has_drained)
      : engine_(engine),
        workers_(engine.host->workers),
        what_(what),
        stage_(stage),
        // Every gated copy waits at one of its ends, which is a yield already. So only a copy that
        // is longer than `yield_bytes` needs more yields.
        yields_(yield_bytes != 0 && what.wire_bytes() > yield_bytes),
        host_(what.plan_host_stage(workers_.resources())) {
    if (yields_) host_.sizes.max_chunk = std::min(host_.sizes.max_chunk, yield_bytes);
    if (stream_has_drained) {
      host_.sizes.max_chunk = std::min(host_.sizes.max_chunk, host_.sizes.max_awaited_chunk);
    }
    workers_.expect(static_cast<int>(host_.sizes.threads) - (stream_has_drained ? 1 : 0));
    const std::size_t wanted = needs_slots() ? host_.lead + what.wire_bytes() : 0;
    access_ = engine.rings.enter(stage.stream, std::min(wanted, host_.sizes.max_ring), is_urgent());
    if (refusal() != fallback::none) return;

    ring_has_drained_ = (stream_has_drained || stage.revocable != nullptr ||
                         access_.held->last.leaves_stream_early) &&
                        access_.held->drained();
    // An ungated caller keeps the ring locked while it waits, and other threads may need the ring
    // of a program's stream. So on such a stream a copy is ungated only if it fits the ring, and
    // never has to wait for a free slot. Revocable launches have a private stream and ring.
    ungated_ = stage.revocable != nullptr ||
               (stream_has_drained && ring_has_drained_ && !yields_ &&
                wanted <= std::min(size_of(access_.parts), tuning::max_ungated_copy + host_.lead));
    const bool chunks_are_dma = stage.kernels == nullptr || passes_through_scratch(what, stage);
    if (ungated_ && chunks_are_dma && host_.lead < tuning::dma_alignment) {
      host_.sizes.min_chunk = std::max(tuning::min_ungated_chunk, host_.sizes.max_slice);
    }
    if (stage.revocable != nullptr && !chunks_are_dma) {
      const std::size_t even = floor_power_of_two(what.wire_bytes() / tuning::revocable_chunks + 1);
      host_.sizes.min_chunk =
          std::max(host_.sizes.min_chunk, std::min(even, tuning::max_first_launch));
    }
  }

  /// Why the transfer can't be staged, or `fallback::none` if it can.
  [[nodiscard]] fallback refusal() const { return access_.refusal; }

  /// Hands the job to the workers, and then enqueues all of its chunks and gates. An ungated
  /// download leaves the draining of its last slots to the thread that waits for the result.
  ///
  /// That order rules out deadlock. Any CUDA call can block until the stream drains, because the
  /// stream's queue is full or another thread is in `cudaFree`. So whatever has been enqueued must
  /// be able to finish without one more CUDA call from any thread.
  operation start() {
    ring& own_ring = *access_.held;
    const bool awaits_earlier_job = own_ring.last.leaves_stream_early && !ring_has_drained_;
    posted_job posted{make_job(), &own_ring.jobs, &workers_, shared(engine_.events.take())};
    job& work = *posted.work;
    if (work.way == direction::download && !ungated_ && !what_.facts.blocking) {
      pending_downloads::instance().add(posted.work, what_.dst_span);
    }
    if (ungated_) {
      own_ring.jobs.post(posted.work);
    } else {
      workers_.post(own_ring.jobs, posted.work);
    }
    own_ring.last = {work.last_step(), posted.done, ungated_ && work.way == direction::download};
    if (work.urgent) own_ring.last_urgent = own_ring.last;
    drain_on_failure(stage_.stream, [&] {
      try {
        enqueue(work, awaits_earlier_job);
        record(posted.done, stage_.stream);
      } catch (...) {
        own_ring.jobs.cancel(work);
        throw;
      }
    });
    return {engine_.owner, std::move(posted)};
  }

 private:
  [[nodiscard]] bool needs_slots() const { return what_.facts.crosses_link(); }
  [[nodiscard]] bool is_urgent() const { return what_.facts.urgency == priority::urgent; }

  std::shared_ptr<job> make_job() {
    const std::size_t total = what_.wire_bytes();
    // A copy within the host needs no slots. Its workers start when the stream gets to it, and the
    // stream waits until they are done. An upload of one chunk has just those gates.
    const direction way = needs_slots() ? stage_.way : direction::upload;
    auto chunks = needs_slots()
                      ? plan_chunks(total, host_.lead, host_.sizes, access_.parts)
                      : std::vector{chunk{0, total, nullptr, host_.sizes.max_slice, 0, 0}};
    return std::make_shared<job>(
        way, std::move(chunks), slices_of(host_, way, total, size_of(access_.parts)),
        static_cast<int>(host_.sizes.threads), access_.held->last.step + 1, is_urgent());
  }

  void enqueue(const job& work, bool awaits_earlier_job) const {
    const std::size_t count = work.chunks.size();
    for (std::size_t i = 0; i <= count; ++i) {
      gate_steps steps = gate_before(work.way, work.chunks, i, yields_);
      // If the previous job was an ungated download, the stream didn't wait for its last slots to
      // be drained. This download must wait for that, or its first copy would overwrite those
      // slots.
      if (i == 0 && awaits_earlier_job && work.way == direction::download) steps.wait = 0;
      if (i == count && ungated_) steps.wait.reset();
      pass(work, steps);
      if (i == count) break;
      const chunk& part = work.chunks[i];
      move_wire(what_, stage_, part.offset, part.slot, part.bytes);
    }
  }

  /// Enqueues one gate. In an ungated transfer the calling thread does the gate's waiting instead
  /// of the stream.
  void pass(const job& work, const gate_steps& steps) const {
    ring& own_ring = *access_.held;
    // The workers never write `step(0)`. Until they finish a chunk, their flag holds the previous
    // job's last step, so a wait for zero chunks is a wait for that step.
    const std::size_t chunks = steps.wait.value_or(0);
    const std::uint32_t awaited = chunks > 0 ? work.step(chunks) : work.step(0) - 1;
    gate next;
    if (steps.write == 0U && ungated_ && ring_has_drained_) {
      own_ring.jobs.stand_in_for_stream(work.step(0));
    } else if (steps.write) {
      next.write(own_ring.stream_flag, work.step(*steps.write));
    }
    if (steps.wait && !ungated_) next.wait(own_ring.host_flag, awaited);
    if (!next.empty()) stage_.make_room();
    check(next.enqueue(stage_.stream), "enqueuing a gate");
    // If the next kernel is revoked, `start` never records the job's event. Record it here too, so
    // that the ring isn't given to another stream before this gate's write has landed.
    if (stage_.revocable != nullptr && !next.empty()) record(own_ring.last.event, stage_.stream);
    if (steps.wait && ungated_) help_until(awaited);
  }

  /// Runs slices on the calling thread until the workers' flag has reached `step`.
  void help_until(std::uint32_t step) const {
    job_queue& jobs = access_.held->jobs;
    for (backoff idle(tuning::caller_spin); jobs.host_steps_until(step) > 0;) {
      if (workers_.help(jobs)) {
        idle.reset();
        continue;
      }
      if (idle.waited() >= tuning::fault_check_delay) check_for_fault(stage_.stream);
      if (idle.is_spinning()) workers_.lend_cpu();
      idle.pause();
    }
  }

  engine_state& engine_;
  worker_team& workers_;
  const shape& what_;
  const device_stage& stage_;
  const bool yields_;
  host_plan host_;
  ring_access access_;
  bool ring_has_drained_ = false;
  bool ungated_ = false;
};

CUFERRY_DETAIL_END
