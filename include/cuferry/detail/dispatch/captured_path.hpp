#pragma once

#include <cuferry/detail/cuda/gate.hpp>
#include <cuferry/detail/dispatch/staged_path.hpp>
#include <cuferry/detail/engine/graph_staging.hpp>
#include <cuferry/detail/shapes/shape.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

CUFERRY_DETAIL_BEGIN

/// Puts one staged copy into a graph. The constructor takes the memory, and adds no node.
class captured_copy {
 public:
  captured_copy(const call_context& call, const shape& what) : what_(what) {
    cpu_resources resources = call.engine->host->workers.resources();
    resources.repeats = true;
    host_ = what.plan_host_stage(resources);
    host_.sizes.min_chunk = std::max(host_.sizes.min_chunk, tuning::min_graph_chunk);
    staging_ = graph_staging::of(call.engine, call.options.stream);
    const std::size_t wanted = host_.lead + what.wire_bytes();
    if (what.wire_bytes() <= tuning::max_host_node_copy) short_ = staging_->reserve_slot(wanted);
    if (short_ != nullptr) return;
    parts_ = staging_->reserve_ring(call.options.stream, std::min(wanted, host_.sizes.max_ring));
    // The driver's own capture is no way out, because it reads its source when the graph is
    // launched and not when the stream gets to the copy.
    if (!parts_.empty()) return;
    fail(std::errc::not_enough_memory, call.options.name,
         "the engine can't stage pageable memory for one more graph; pin the memory, destroy some "
         "graphs, or use another engine");
  }

  void add_nodes(const device_stage& stage) {
    short_ != nullptr ? add_short_copy(stage, *short_) : add_copy_through_ring(stage);
  }

 private:
  /// One move, and a host node that does the workers' half by itself.
  void add_short_copy(const device_stage& stage, graph_staging::short_copy& copy) {
    const std::size_t total = what_.wire_bytes();
    std::byte* const slot = copy.slot.data() + host_.lead;
    copy.host_half = [run = slices_of(host_, stage.way, total, total), slot, total] {
      run(0, slot, total);
    };
    if (stage.way == direction::upload) graph_staging::add_host_half(stage.stream, copy);
    what_.move(stage, 0, slot, total);
    if (stage.way == direction::download) graph_staging::add_host_half(stage.stream, copy);
  }

  /// A host node that posts the job, and then the same gates and chunks as a stream would get.
  void add_copy_through_ring(const device_stage& stage) {
    const std::size_t total = what_.wire_bytes();
    graph_staging::replayed_copy& copy = staging_->begin_copy(
        stage.stream, stage.way, plan_chunks(total, host_.lead, host_.sizes, parts_),
        slices_of(host_, stage.way, total, size_of(parts_)), static_cast<int>(host_.sizes.threads),
        what_.facts.urgency == priority::urgent);
    const auto step = [](std::size_t chunks) {
      return graph_staging::first_step + static_cast<std::uint32_t>(chunks);
    };
    for (std::size_t i = 0; i <= copy.chunks.size(); ++i) {
      const gate_steps steps = gate_before(stage.way, copy.chunks, i, false);
      gate next;
      // The host node has stood in for an upload's first write.
      if (const std::size_t done = steps.write.value_or(0); done > 0) {
        next.write(staging_->flags().stream_flag, step(done));
      }
      if (steps.wait) next.wait(staging_->flags().host_flag, step(*steps.wait));
      check(next.enqueue(stage.stream), "adding a gate to a graph");
      if (i == copy.chunks.size()) break;
      what_.move(stage, copy.chunks[i].offset, copy.chunks[i].slot, copy.chunks[i].bytes);
    }
    gate last;
    last.write(staging_->flags().stream_flag, graph_staging::end_step(copy.chunks));
    check(last.enqueue(stage.stream), "adding a gate to a graph");
    copy.is_whole = true;
  }

  const shape& what_;
  host_plan host_{};
  std::shared_ptr<graph_staging> staging_;
  graph_staging::short_copy* short_ = nullptr;
  std::vector<ring_part> parts_;
};

CUFERRY_DETAIL_END
