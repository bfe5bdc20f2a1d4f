#pragma once

#include <cuferry/detail/cuda/gate.hpp>
#include <cuferry/detail/dispatch/staged_path.hpp>
#include <cuferry/detail/engine/graph_ring.hpp>
#include <cuferry/detail/shapes/shape.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

CUFERRY_DETAIL_BEGIN

/// Puts one staged copy into a graph: a host node that posts the job, and then the same gates and
/// chunks as a stream would get. The constructor adds no node.
class captured_copy {
 public:
  captured_copy(const call_context& call, const shape& what) : what_(what) {
    cpu_resources resources = call.engine->host->workers.resources();
    resources.repeats = true;
    host_ = what.plan_host_stage(resources);
    host_.sizes.min_chunk = std::max(host_.sizes.min_chunk, tuning::min_graph_chunk);
    ring_ = graph_ring::of(call.engine, call.options.stream);
    if (ring_)
      parts_ = ring_->reserve(std::min(host_.lead + what.wire_bytes(), host_.sizes.max_ring));
    // The driver's own capture is no way out, because it reads its source when the graph is
    // launched and not when the stream gets to the copy.
    if (!parts_.empty()) return;
    fail(std::errc::not_enough_memory, call.options.name,
         "the engine can't stage pageable memory for one more graph; pin the memory, destroy some "
         "graphs, or use another engine");
  }

  void add_nodes(const device_stage& stage) {
    const std::size_t total = what_.wire_bytes();
    graph_ring::replayed_copy& copy = ring_->begin_copy(
        stage.stream, stage.way, plan_chunks(total, host_.lead, host_.sizes, parts_),
        slices_of(host_, stage.way, total, size_of(parts_)), static_cast<int>(host_.sizes.threads),
        what_.facts.urgency == priority::urgent);
    const auto step = [](std::size_t chunks) {
      return graph_ring::first_step + static_cast<std::uint32_t>(chunks);
    };
    for (std::size_t i = 0; i <= copy.chunks.size(); ++i) {
      const gate_steps steps = gate_before(stage.way, copy.chunks, i, false);
      gate next;
      // The host node has stood in for an upload's first write.
      if (steps.write > 0U) next.write(ring_->flags().stream_flag, step(*steps.write));
      if (steps.wait) next.wait(ring_->flags().host_flag, step(*steps.wait));
      check(next.enqueue(stage.stream), "adding a gate to a graph");
      if (i == copy.chunks.size()) break;
      what_.move(stage, copy.chunks[i].offset, copy.chunks[i].slot, copy.chunks[i].bytes);
    }
    gate last;
    last.write(ring_->flags().stream_flag, graph_ring::end_step(copy.chunks));
    check(last.enqueue(stage.stream), "adding a gate to a graph");
    copy.is_whole = true;
  }

 private:
  const shape& what_;
  host_plan host_{};
  std::shared_ptr<graph_ring> ring_;
  std::vector<ring_part> parts_;
};

CUFERRY_DETAIL_END
