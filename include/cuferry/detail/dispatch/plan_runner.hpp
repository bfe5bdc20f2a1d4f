#pragma once

#include <cuferry/detail/call/context.hpp>
#include <cuferry/detail/call/default_streams.hpp>
#include <cuferry/detail/cuda/driver_copy.hpp>
#include <cuferry/detail/cuda/trace.hpp>
#include <cuferry/detail/dispatch/completion.hpp>
#include <cuferry/detail/dispatch/direct_path.hpp>
#include <cuferry/detail/dispatch/plan.hpp>
#include <cuferry/detail/dispatch/staged_path.hpp>
#include <cuferry/detail/engine/lag_watch.hpp>
#include <cuferry/error.hpp>
#include <cuferry/transfer_report.hpp>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

CUFERRY_NAMESPACE_BEGIN
namespace detail {

/// Carries out one call, as one or more shapes in turn. If the call throws instead of getting to
/// `finish`, all that it has enqueued finishes first.
class dispatch {
 public:
  CUFERRY_PER_BINARY explicit dispatch(const call_context& where)
      : where_(where),
        engine_(*where.engine),
        stream_(where.options.stream),
        links_(where),
        has_waited_(where.wait == mode::step) {
    if (where.capturing) return;
    const std::uint64_t call = engine_.detached.begin_call();
    if (where.wait == mode::blocking) return;
    // Allocated first, because nothing may throw once the last copy is on its way.
    flight_ = std::unique_ptr<in_flight>(new in_flight(where.engine));
    flight_->place = {id_of(stream_), call};
    if (where.options.timed) flight_->timer.emplace(engine_.timestamps);
  }

  dispatch(const dispatch&) = delete;
  dispatch& operator=(const dispatch&) = delete;

  ~dispatch() {  // NOLINT(bugprone-exception-escape): the driver is loaded by now
    if (needs_sync_) driver().stream_synchronize(stream_);
    progress_.wait_for();
  }

  /// Comes before `start`, and throws if the stream can't take it.
  void admit(const shape& what) const {
    if (where_.capturing && (where_.wait != mode::async || what.facts.passes_through_cpu())) {
      where_.refuse_capture();
    }
  }

  /// Comes before `start`, for devices that the call_context didn't know of.
  CUFERRY_PER_BINARY void follow(const device_set& devices) { links_.follow(devices); }

  /// The shape is `alone` if it is all that the call carries.
  /// @throws no_free_sm, unless the call is an `_async` one.
  CUFERRY_PER_BINARY void start(const shape& what, bool alone) {
    if (where_.options.huge_pages && what.facts.dst == memory_kind::pageable)
      what.advise_huge_pages();
    if (!where_.capturing && what.facts.crosses_link() && minds_traffic(what.facts)) {
      static_cast<void>(where_.has_kernels(true));
    }
    const decision plan = decide(where_, what, alone);
    const trace_range range("%s of %zu bytes, %s by %s", name_of(what.facts), what.facts.bytes,
                            plan.method == copy_method::staged ? "staged" : "direct",
                            plan.via == route::kernel ? "kernel" : "DMA");
    if (const stopwatch* const timing = timer(); timing != nullptr && tally_.parts == 0) {
      make_room();
      timing->start(stream_);
    }
    has_waited_ = has_waited_ || plan.in_call;
    auto earlier = progress_.ended() ? nullptr : std::make_unique<operation>();
    if (!earlier && progress_.failed()) throw progress_.failure();
    operation next = enqueue(what, plan, alone);
    if (earlier) *earlier = std::move(progress_);
    progress_ = std::move(next);
    progress_.follow(std::move(earlier));

    const bool frees_source = where_.options.read_now && what.facts.src == memory_kind::pageable;
    if (plan.in_call || frees_source || (alone && where_.wait == mode::blocking)) {
      progress_.wait_for_host_stage();
    }
    if (clock_started_) {
      if (where_.wait == mode::blocking) progress_.wait_for();
      engine_.note_time(what.facts, plan.method == copy_method::staged, *clock_started_);
    }
  }

  /// Returns null if the call gives no handle, or an empty one.
  std::unique_ptr<in_flight> finish() {
    if (where_.wait == mode::blocking) {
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
    if (flight_) {
      flight_->summary = tally_.total;
      flight_->progress = std::exchange(progress_, {});
    }
    return std::move(flight_);
  }

 private:
  using clock = lag_history::clock;

  operation enqueue(const shape& what, const decision& plan, bool alone) {
    if (where_.capturing) {
      enqueue_direct(what, plan, stage_for(what, plan));
      return {};
    }
    const bool waits_for_host = alone && (plan.in_call || where_.wait == mode::blocking);
    accounted_ = waits_for_host && what.facts.crosses_link() && what.facts.passes_through_cpu() &&
                 engine_.keeps_account_of(what.facts);
    if (plan.method == copy_method::driver_at_once) return upload_at_once(what);
    if (plan.method == copy_method::driver_after_stream)
      return copy_after_stream(what, fallback::none);
    if (plan.via == route::kernel && where_.wait != mode::async)
      return launch_revocably(what, plan);
    if (plan.method == copy_method::staged && waits_for_host) wait_for_stream();

    // The first two serve only the choice between DMA and a kernel.
    const bulk_register::ticket bulk = register_if_bulk(what.facts, plan);
    std::unique_ptr<lag_watch> watch = watch_if_urgent(what.facts, plan);
    const device_stage stage = stage_for(what, plan);
    operation progress = plan.method == copy_method::staged
                             ? start_staged(what, plan, stage, waits_for_host)
                             : start_direct(what, plan, stage, static_cast<bool>(watch));
    if (watch && !progress.ended()) {
      watch->stop_timing(stream_);
      progress.watch(std::move(watch));
    }
    return progress;
  }

  /// Runs a shape's kernels on a private stream, where they can be called off.
  operation launch_revocably(const shape& what, const decision& plan) {
    wait_for_stream();
    const copy_facts& facts = what.facts;
    const auto patience = patience_for(facts);
    const bool notes_lag = !facts.needs_kernel && minds_traffic(facts);
    try {
      const auto lease = engine_.launch_streams.take(patience);
      const device_stage stage{facts.way(), lease->get(), where_.kernels, nullptr, lease.get()};
      operation progress = plan.method == copy_method::staged
                               ? start_staged(what, plan, stage, false)
                               : start_direct(what, plan, stage, true);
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

  bulk_register::ticket register_if_bulk(const copy_facts& facts, const decision& plan) {
    if (where_.kernels == nullptr || !facts.crosses_link() || facts.bytes < tuning::min_bulk)
      return {};
    return engine_.bulk.add(facts.way(), plan.via, stream_, engine_.events);
  }

  std::unique_ptr<lag_watch> watch_if_urgent(const copy_facts& facts, const decision& plan) {
    if (where_.kernels == nullptr || !facts.crosses_link() || facts.needs_kernel ||
        !minds_traffic(facts)) {
      return {};
    }
    std::unique_ptr<lag_watch> watch(
        new lag_watch(engine_.lags, facts.way(), plan.via, facts.bytes, stream_, engine_.events));
    if (flight_) {
      make_room(2);
      watch->start_timing(engine_.timestamps, stream_);
    }
    return watch;
  }

  operation start_staged(const shape& what, const decision& plan, const device_stage& stage,
                         bool stream_has_drained) {
    fallback reason = fallback::foreign_memory;
    if (what.local) {
      staged_copy staged(engine_, what, stage, plan.yield_bytes, stream_has_drained);
      reason = staged.refusal();
      if (reason == fallback::none) {
        // What the engine pins and starts on first need is no part of the copy.
        if (accounted_) clock_started_ = clock::now();
        operation started = staged.start();
        count({what.facts.bytes, plan.via, true});
        return started;
      }
    }
    accounted_ = false;
    return copy_after_stream(what, reason);
  }

  operation start_direct(const shape& what, const decision& plan, const device_stage& stage,
                         bool needs_event) {
    // A stream sync ends a blocking call sooner than an event does.
    if (!needs_event && !flight_) {
      enqueue_direct(what, plan, stage);
      needs_sync_ = true;
      return {};
    }
    event_pool::event done = engine_.events.take();
    enqueue_direct(what, plan, stage);
    stage.drain_on_failure([&] { record(done, stage.stream); });
    return {engine_.owner, std::move(done)};
  }

  void enqueue_direct(const shape& what, const decision& plan, const device_stage& stage) {
    enqueue_direct_copy(engine_, what, stage, plan.yield_bytes, where_.capturing);
    count({what.facts.bytes, plan.via, false});
  }

  operation upload_at_once(const shape& what) {
    event_pool::event done = engine_.events.take();
    if (accounted_) clock_started_ = clock::now();
    what.copy_without_staging(stream_);
    needs_sync_ = true;
    record(done, stream_);
    needs_sync_ = false;
    count({what.facts.bytes, route::dma, false});
    return {engine_.owner, std::move(done)};
  }

  operation copy_after_stream(const shape& what, fallback reason) {
    // The driver holds up other threads while it waits, even if only for our own earlier shapes.
    // Nor would the host wait for a timestamp before it does its part of the copy.
    has_waited_ =
        has_waited_ && tally_.parts == 0 && timer() == nullptr && where_.wait != mode::step;
    wait_for_stream();
    if (accounted_) clock_started_ = clock::now();
    needs_sync_ = true;
    what.copy_without_staging(stream_);
    count({what.facts.bytes, route::dma, false, reason});
    synchronize(stream_);
    needs_sync_ = false;
    return {};
  }

  /// Waits for the work that was on the stream before the call, unless that has been done.
  void wait_for_stream() {
    if (!std::exchange(has_waited_, true)) wait_for_earlier_work(stream_, engine_.events);
  }

  [[nodiscard]] const stopwatch* timer() const {
    return flight_ && flight_->timer ? &*flight_->timer : nullptr;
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

  device_stage stage_for(const shape& what, const decision& plan) {
    return {what.facts.way(), stream_, plan.via == route::kernel ? where_.kernels : nullptr,
            where_.capturing ? nullptr : &usage()};
  }

  const call_context& where_;
  engine_state& engine_;
  CUstream stream_;
  default_stream_links links_;
  std::shared_ptr<stream_usage> usage_;
  std::unique_ptr<in_flight> flight_;
  operation progress_;
  report_tally tally_;
  bool has_waited_;          // The work that was on the stream before the call has run.
  bool needs_sync_ = false;  // The stream may hold work of ours that `progress_` doesn't cover.
  bool accounted_ = false;  // The copy's time goes into the engine's ledger, from `clock_started_`.
  std::optional<clock::time_point> clock_started_;
};

/// Runs `attempt`, which plans and carries out a call. If a kernel of a blocking call gets no SM,
/// it runs again without kernels. No copy changes its own source, so doing parts of it twice is
/// harmless.
template <class Attempt>
CUFERRY_PER_BINARY std::unique_ptr<in_flight> by_kernel_or_dma(call_context& where,
                                                               const Attempt& attempt) {
  try {
    return attempt();
  } catch (const no_free_sm&) {
    where.kernels = nullptr;
  }
  return attempt();
}

/// A call that has one `Shape(where, arguments...)`.
template <class Shape, class... Arguments>
CUFERRY_PER_BINARY std::unique_ptr<in_flight> carry(call_context& where,
                                                    const Arguments&... arguments) {
  return by_kernel_or_dma(where, [&] {
    const Shape what(where, arguments...);
    dispatch run(where);
    run.admit(what);
    run.start(what, true);
    return run.finish();
  });
}

}  // namespace detail
CUFERRY_NAMESPACE_END
