#pragma once

#include <cuferry/detail/call/context.hpp>
#include <cuferry/detail/call/default_streams.hpp>
#include <cuferry/detail/common/failure.hpp>
#include <cuferry/detail/cuda/driver_copy.hpp>
#include <cuferry/detail/cuda/trace.hpp>
#include <cuferry/detail/dispatch/captured_path.hpp>
#include <cuferry/detail/dispatch/choice.hpp>
#include <cuferry/detail/dispatch/completion.hpp>
#include <cuferry/detail/dispatch/direct_path.hpp>
#include <cuferry/detail/dispatch/driver_path.hpp>
#include <cuferry/detail/dispatch/plan.hpp>
#include <cuferry/detail/dispatch/staged_path.hpp>
#include <cuferry/detail/engine/lag_watch.hpp>
#include <cuferry/transfer_report.hpp>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

CUFERRY_DETAIL_BEGIN

/// Runs the plans of one call on the calling thread, and gives the call's completion. If the call
/// throws before it gets to `finish`, the destructor waits for all that has been enqueued, so that
/// nothing touches the caller's memory once the caller sees the error.
class plan_runner {
 public:
  explicit plan_runner(const call_context& call)
      : call_(call),
        engine_(*call.engine),
        stream_(call.options.stream),
        links_(call),
        has_waited_(call.options.mode == call_mode::step) {
    if (call.capturing) return;
    const std::uint64_t number = engine_.detached.begin_call();
    if (is_blocking()) return;
    // The completion is allocated before anything is enqueued, so that running out of memory for it
    // can't fail a call whose copies are already on their way.
    result_ =
        std::make_unique<stream_completion>(call.engine, stream_place{id_of(stream_), number});
    if (call.options.timed) result_->timer.emplace(engine_.timestamps);
  }

  plan_runner(const plan_runner&) = delete;
  plan_runner& operator=(const plan_runner&) = delete;

  ~plan_runner() {  // NOLINT(bugprone-exception-escape): the driver is loaded by now
    if (needs_sync_) driver().stream_synchronize(stream_);
    progress_.wait_for();
  }

  /// Starts the plan's copies, behind those of the call's earlier plans.
  /// @throws no_free_sm if a kernel gets no SM in time. An `_async` call never throws that.
  void run(const plan& copies) {
    if (call_.capturing) {
      add_to_graph(copies);
      return;
    }
    links_.follow(copies.devices);
    const bool alone = !copies.is_partial && copies.shapes.size() == 1;
    for (const auto& what : copies.shapes) start(*what, alone);
  }

  /// Ends the call. A blocking call waits here for its copies and gets null. A captured call gets
  /// null too, and any other call gets its completion.
  completion_ptr finish() {
    if (is_blocking()) {
      progress_.wait_for();
      if (progress_.failed()) throw progress_.failure();
      if (std::exchange(needs_sync_, false)) synchronize(stream_);
      return nullptr;
    }
    links_.lead();
    if (const stopwatch* const timing = timer()) {
      make_room();
      check(timing->stop(stream_), "taking a timestamp");
    }
    if (result_) {
      result_->summary = tally_.total;
      result_->progress = std::exchange(progress_, {});
    }
    return completion_ptr(result_.release());
  }

 private:
  using clock = lag_history::clock;

  [[nodiscard]] bool is_blocking() const { return call_.options.mode == call_mode::blocking; }

  /// Whatever can be refused is refused before the graph gets a node.
  void add_to_graph(const plan& copies) {
    if (call_.options.mode != call_mode::async) call_.refuse_capture();
    std::vector<std::optional<captured_copy>> staged(copies.shapes.size());
    for (std::size_t i = 0; i < staged.size(); ++i) {
      const shape& what = *copies.shapes[i];
      if (!what.facts.passes_through_cpu()) continue;
      if (!what.facts.crosses_link() || !what.local) call_.refuse_capture();
      staged[i].emplace(call_, what);
    }
    for (std::size_t i = 0; i < staged.size(); ++i) {
      const shape& what = *copies.shapes[i];
      const choice chosen = choose(call_, what, false);
      if (auto& copy = staged[i]) {
        copy->add_nodes(stage_for(what, chosen));
        count({what.facts.bytes, chosen.via, true});
      } else {
        enqueue_direct(what, chosen, stage_for(what, chosen));
      }
    }
  }

  /// Chooses a path for one shape and starts its copy. The shape is `alone` if the call copies
  /// nothing else.
  void start(const shape& what, bool alone) {
    if (call_.options.huge_pages && what.facts.dst == memory_kind::pageable) {
      what.advise_huge_pages();
    }
    // Only by kernel can an urgent copy pass large copies that hold the copy engine, so load the
    // kernels if the policy allows that.
    if (call_.options.load_kernels && what.facts.crosses_link() && minds_traffic(what.facts)) {
      call_.load_kernels();
    }
    const choice chosen = choose(call_, what, alone);
    const trace_range range("%s of %zu bytes, %s by %s", name_of(what.facts), what.facts.bytes,
                            chosen.method == copy_method::staged ? "staged" : "direct",
                            chosen.via == route::kernel ? "kernel" : "DMA");
    if (const stopwatch* const timing = timer(); timing != nullptr && tally_.parts == 0) {
      make_room();
      timing->start(stream_);
    }
    has_waited_ = has_waited_ || chosen.in_call;
    auto earlier = progress_.ended() ? nullptr : std::make_unique<operation>();
    if (!earlier && progress_.failed()) throw progress_.failure();
    if (what.reads_device_indices) fault_word_ = engine_.fault_words.take();
    operation next = enqueue(what, chosen, alone);
    if (fault_word_) next.check_indices(std::move(fault_word_));
    if (earlier) *earlier = std::move(progress_);
    progress_ = std::move(next);
    progress_.follow(std::move(earlier));

    const bool frees_source = call_.options.read_now && what.facts.src == memory_kind::pageable;
    if (chosen.in_call || frees_source || (alone && is_blocking())) {
      progress_.wait_for_host_stage();
    }
    if (clock_started_) {
      if (is_blocking()) progress_.wait_for();
      engine_.note_time(what.facts, chosen.method == copy_method::staged, *clock_started_);
    }
  }

  operation enqueue(const shape& what, const choice& chosen, bool alone) {
    const bool waits_for_host = alone && (chosen.in_call || is_blocking());
    accounted_ = waits_for_host && what.facts.crosses_link() && what.facts.passes_through_cpu() &&
                 engine_.keeps_account_of(what.facts);
    if (chosen.method == copy_method::driver) return start_by_driver(what, chosen.at_once);
    if (chosen.via == route::kernel && call_.options.mode != call_mode::async)
      return launch_revocably(what, chosen);
    if (chosen.method == copy_method::staged && waits_for_host) wait_for_stream();

    // `bulk` and `watch` don't change this copy. They record what later urgent copies need in order
    // to choose between DMA and a kernel.
    const bulk_register::ticket bulk = register_if_bulk(what.facts, chosen);
    std::unique_ptr<lag_watch> watch = watch_if_urgent(what.facts, chosen);
    operation progress = start_moves(what, chosen, stage_for(what, chosen), waits_for_host,
                                     static_cast<bool>(watch));
    if (watch && !progress.ended()) {
      watch->stop_timing(stream_);
      progress.watch(std::move(watch));
    }
    return progress;
  }

  /// Runs a shape's kernels on a private stream, where they can be called off.
  operation launch_revocably(const shape& what, const choice& chosen) {
    wait_for_stream();
    const copy_facts& facts = what.facts;
    const auto patience = patience_for(facts);
    const bool notes_lag = !facts.needs_kernel && minds_traffic(facts);
    try {
      const auto lease = engine_.launch_streams.take(patience);
      const device_stage stage{facts.way(), lease->get(), call_.kernels,
                               nullptr,     lease.get(),  bad_index()};
      operation progress = start_moves(what, chosen, stage, false, true);
      if (notes_lag) engine_.lags.note(facts.way(), route::kernel, lease->longest_wait);
      return progress;
    } catch (const no_free_sm&) {
      if (notes_lag) engine_.lags.note(facts.way(), route::kernel, 2 * patience);
      throw;
    }
  }

  /// How long a blocking call waits for an SM before it turns to DMA.
  [[nodiscard]] clock::duration patience_for(const copy_facts& facts) const {
    if (facts.wanted == route::kernel) return tuning::max_sm_patience;
    const clock::duration by_dma = facts.urgency == priority::urgent && facts.crosses_link()
                                       ? tuning::tolerable_lag + dma_lag(facts)
                                       : clock::duration::zero();
    return std::clamp<clock::duration>(facts.kernel_saving / 2 + by_dma, tuning::min_sm_patience,
                                       tuning::max_sm_patience);
  }

  [[nodiscard]] clock::duration dma_lag(const copy_facts& facts) const {
    return engine_.lags.of(facts.way()).dma_lag(clock::now());
  }

  bulk_register::ticket register_if_bulk(const copy_facts& facts, const choice& chosen) {
    if (call_.kernels == nullptr || !facts.crosses_link() || facts.bytes < tuning::min_bulk)
      return {};
    return engine_.bulk.add(facts.way(), chosen.via, stream_, engine_.events);
  }

  std::unique_ptr<lag_watch> watch_if_urgent(const copy_facts& facts, const choice& chosen) {
    if (call_.kernels == nullptr || !facts.crosses_link() || facts.needs_kernel ||
        !minds_traffic(facts)) {
      return {};
    }
    auto watch = std::make_unique<lag_watch>(engine_.lags, facts.way(), chosen.via, facts.bytes,
                                             stream_, engine_.events);
    if (result_) {
      make_room(2);
      watch->start_timing(engine_.timestamps, stream_);
    }
    return watch;
  }

  /// Starts a staged or a direct copy, with device scratch if that helps.
  operation start_moves(const shape& what, const choice& chosen, device_stage stage,
                        bool stream_has_drained, bool needs_event) {
    const scratch_pool::lease scratch =
        suits_scratch(what, stage) ? engine_.scratch.take(stage.stream) : scratch_pool::lease();
    stage.scratch = scratch.data();
    operation progress = chosen.method == copy_method::staged
                             ? start_staged(what, chosen, stage, stream_has_drained)
                             : start_direct(what, chosen, stage, needs_event);
    try {
      scratch.keep_until_passed(stage.stream);
    } catch (...) {
      progress.wait_for();
      driver().stream_synchronize(stage.stream);
      throw;
    }
    return progress;
  }

  [[nodiscard]] bool suits_scratch(const shape& what, const device_stage& stage) const {
    // A copy that is urgent or asks for a kernel means to pass other copies' DMA.
    if (what.wants_scratch == scratch_use::none || what.facts.wanted != route::automatic ||
        what.facts.urgency == priority::urgent) {
      return false;
    }
    // The driver uploads the indices. On a busy stream it might wait for room to buffer them.
    return what.wants_scratch == scratch_use::wire || stage.revocable != nullptr ||
           is_idle(stream_, engine_.events);
  }

  operation start_staged(const shape& what, const choice& chosen, const device_stage& stage,
                         bool stream_has_drained) {
    fallback reason = fallback::foreign_memory;
    if (what.local) {
      staged_copy staged(engine_, what, stage, chosen.yield_bytes, stream_has_drained);
      reason = staged.refusal();
      if (reason == fallback::none) {
        // The ledger's clock starts only now. Constructing `staged` may have pinned memory and
        // started the workers, and those one-time costs must not count against staging.
        if (accounted_) clock_started_ = clock::now();
        operation started = staged.start();
        count({what.facts.bytes, chosen.via, what.facts.crosses_link()});
        return started;
      }
    }
    accounted_ = false;
    return start_by_driver(what, false, reason);
  }

  operation start_direct(const shape& what, const choice& chosen, const device_stage& stage,
                         bool needs_event) {
    // A blocking call needs no event, because synchronising the stream in `finish` is quicker.
    if (!needs_event && !result_ && !fault_word_) {
      enqueue_direct(what, chosen, stage);
      needs_sync_ = true;
      return {};
    }
    event_pool::event done = engine_.events.take();
    enqueue_direct(what, chosen, stage);
    drain_on_failure(stage.stream, [&] { record(done, stage.stream); });
    return {engine_.owner, std::move(done)};
  }

  void enqueue_direct(const shape& what, const choice& chosen, const device_stage& stage) {
    enqueue_direct_copy(engine_, what, stage, chosen.yield_bytes, call_.capturing);
    count({what.facts.bytes, chosen.via, false});
  }

  operation start_by_driver(const shape& what, bool at_once, fallback reason = fallback::none) {
    if (!at_once) {
      // The driver would hold up other threads' CUDA calls while it waits for the stream, so wait
      // here first, even if the stream holds only this call's earlier shapes or steps. A timed call
      // also waits for its first timestamp, so that the driver's work on the host is timed.
      const bool has_enqueued =
          tally_.parts > 0 || timer() != nullptr || call_.options.mode == call_mode::step;
      if (has_enqueued) has_waited_ = false;
      wait_for_stream();
    }
    if (accounted_) clock_started_ = clock::now();
    operation progress;
    if (at_once) {
      progress = upload_by_driver(engine_, what, stream_);
    } else {
      copy_by_driver(what, stream_);
      needs_sync_ = false;
    }
    count({what.facts.bytes, route::dma, false, reason});
    return progress;
  }

  /// Waits for the work that was on the stream before the call, unless that has been done.
  void wait_for_stream() {
    if (!std::exchange(has_waited_, true)) wait_for_earlier_work(stream_, engine_.events);
  }

  [[nodiscard]] const stopwatch* timer() const {
    return result_ && result_->timer ? &*result_->timer : nullptr;
  }

  stream_usage& usage() {
    if (!usage_) usage_ = engine_.streams.of(stream_, engine_.events);
    return *usage_;
  }

  void make_room(std::size_t entries = 1) { usage().make_room(entries, stream_); }

  void count(const transfer_report& part) {
    engine_.count(part);
    tally_.add(part);
  }

  static const char* name_of(const copy_facts& copy) {
    if (!copy.crosses_link()) return "copy";
    return copy.way() == direction::upload ? "upload" : "download";
  }

  device_stage stage_for(const shape& what, const choice& chosen) {
    return {what.facts.way(),
            stream_,
            chosen.via == route::kernel ? call_.kernels : nullptr,
            call_.capturing ? nullptr : &usage(),
            nullptr,
            bad_index()};
  }

  [[nodiscard]] std::uint64_t* bad_index() const {
    if (!fault_word_) return nullptr;
    return reinterpret_cast<std::uint64_t*>(
        device_alias(reinterpret_cast<std::byte*>(fault_word_.get())));
  }

  const call_context& call_;
  engine_state& engine_;
  CUstream stream_;
  default_stream_links links_;
  std::shared_ptr<stream_usage> usage_;
  std::unique_ptr<stream_completion> result_;
  fault_word_pool::word fault_word_;  // For the shape that is being enqueued, if it needs one.
  operation progress_;
  report_tally tally_;
  bool has_waited_;          // The work that was on the stream before the call has run.
  bool needs_sync_ = false;  // The stream may hold work of ours that `progress_` doesn't cover.
  // The copy's time, measured from `clock_started_`, goes into the engine's staging ledger.
  bool accounted_ = false;
  std::optional<clock::time_point> clock_started_;
};

/// Carries out a call. `plan_all(runner)` must make the call's plans and run each.
///
/// If a kernel of a blocking call gets no SM, the call is planned and run again without kernels. No
/// copy changes its own source, so doing parts of it twice is harmless.
template <class PlanAll>
completion_ptr run_plans(call_context& call, const PlanAll& plan_all) {
  for (;; call.kernels = nullptr) {
    try {
      plan_runner runner(call);
      plan_all(runner);
      return runner.finish();
    } catch (const no_free_sm&) {
      if (call.kernels == nullptr) throw;
    }
  }
}

/// Carries out a call that copies one `Shape(call, arguments...)`.
template <class Shape, class... Arguments>
completion_ptr plan_and_run(call_context& call, const Arguments&... arguments) {
  return run_plans(call,
                   [&](plan_runner& runner) { runner.run(make_plan<Shape>(call, arguments...)); });
}

CUFERRY_DETAIL_END
