#pragma once

#include <cuferry/core/error.hpp>
#include <cuferry/core/owned.hpp>
#include <cuferry/core/transfer_report.hpp>
#include <cuferry/detail/cuda/driver_copy.hpp>
#include <cuferry/detail/cuda/trace.hpp>
#include <cuferry/detail/pipeline/decision.hpp>
#include <cuferry/detail/pipeline/direct_copy.hpp>
#include <cuferry/detail/pipeline/in_flight.hpp>
#include <cuferry/detail/pipeline/lag_watch.hpp>
#include <cuferry/detail/pipeline/staged_copy.hpp>
#include <cuferry/detail/pipeline/stopwatch.hpp>
#include <cuferry/detail/pipeline/venue.hpp>

#include <cstddef>
#include <optional>
#include <utility>

CUFERRY_NAMESPACE_BEGIN
namespace detail {

/// Carries out one call, as one or more cargoes in turn. If the call throws instead of getting to
/// `finish`, all that it has enqueued finishes first.
class dispatch {
 public:
  CUFERRY_PER_BINARY explicit dispatch(const venue& where)
      : where_(where),
        engine_(*where.engine),
        stream_(where.how.stream),
        queue_(stream_, engine_.events) {
    where.wait_for_callers_stream();
    if (where.capturing) return;
    // More than one, so that the backlog shrinks even if every call detaches its transfer.
    engine_.detached.collect(2);
    if (!where.returns_handle) return;
    // Allocated first, because nothing may throw once the last copy is on its way.
    flight_ = owned<in_flight>(new in_flight(where.engine, where.how.timed));
  }

  dispatch(const dispatch&) = delete;
  dispatch& operator=(const dispatch&) = delete;

  ~dispatch() {  // NOLINT(bugprone-exception-escape): the driver is loaded by now
    if (unfollowed_) driver().stream_synchronize(stream_);
    progress_.wait_for();
  }

  /// Comes before `start`, and throws if the stream can't take it.
  void admit(const cargo& load) const {
    if (where_.capturing && (where_.blocking || load.facts.passes_through_cpu())) {
      where_.refuse_capture();
    }
  }

  CUFERRY_PER_BINARY void start(const cargo& load) {
    if (where_.how.huge_pages && load.facts.dst == memory_kind::pageable) load.advise_huge_pages();
    const decision plan = decide(where_, load);
    const trace_range range("%s of %zu bytes, %s by %s", name_of(load.facts), load.facts.bytes,
                            plan.way_there == path::staged ? "staged" : "direct",
                            plan.via == route::kernel ? "kernel" : "DMA");
    auto earlier = progress_.ended() ? nullptr : owned<operation>(new operation());
    operation next = enqueue(load, plan);
    if (earlier) *earlier = std::move(progress_);
    progress_ = std::move(next);
    progress_.follow(std::move(earlier));
    if (progress_.ended() && progress_.failed()) throw progress_.failure();
  }

  /// Returns null if the call gives no handle, or an empty one.
  owned<in_flight> finish() {
    if (where_.blocking) {
      progress_.wait_for();
      if (progress_.failed()) throw progress_.failure();
      if (std::exchange(unfollowed_, false)) synchronize(stream_);
    }
    if (flight_) {
      flight_->summary = tally_.total;
      flight_->progress = std::exchange(progress_, {});
      flight_->progress.time_with(engine_.owner, std::move(timer_), tally_.parts == 1);
    }
    return std::move(flight_);
  }

 private:
  operation enqueue(const cargo& load, const decision& plan) {
    if (where_.capturing) {
      enqueue_direct(load, plan);
      return {};
    }
    if (plan.way_there == path::after_stream) return copy_after_stream(load, fallback::none);

    // Both serve only the choice between DMA and a kernel.
    bulk_register::ticket bulk;
    std::optional<lag_watch> watch;
    const copy_facts& facts = load.facts;
    if (where_.kernels != nullptr && facts.crosses_link()) {
      if (facts.bytes >= tuning::min_bulk) {
        bulk = engine_.bulk.add(facts.way(), plan.via, stream_, engine_.events);
      }
      const bool chose = facts.wanted == route::automatic && !facts.needs_kernel;
      if (chose && (plan.via == route::kernel || facts.urgency == priority::urgent)) {
        watch.emplace(engine_.lags, facts.way(), plan.via, facts.bytes, stream_, engine_.events);
      }
    }
    if (tally_.parts == 0 && switch_on_timer(watch.has_value()) &&
        (watch ? watch->has_its_turn() : is_idle(stream_, engine_.events))) {
      timer_.start_early(engine_.timestamps);
    }
    operation progress = plan.way_there == path::staged
                             ? start_staged(load, plan)
                             : start_direct(load, plan, watch.has_value());
    progress.watch(std::move(watch));
    return progress;
  }

  /// A handle may never be waited for, so its lag needs timestamps too. Tells whether it is on.
  bool switch_on_timer(bool watched) {
    if (flight_ && !timer_.is_on() && (where_.how.timed || watched)) {
      timer_ = stopwatch(engine_.timestamps);
    }
    return timer_.is_on();
  }

  operation start_staged(const cargo& load, const decision& plan) {
    if (!load.local) return copy_after_stream(load, fallback::foreign_memory);
    timer_.prepare_stop(engine_.timestamps);
    operation started;
    const fallback reason = start_staged_copy(engine_, load, stage_for(load, plan),
                                              plan.yield_bytes, queue_, timer_, started);
    if (reason != fallback::none) return copy_after_stream(load, reason);
    unfollowed_ = false;
    count({load.facts.bytes, plan.via, true});
    return started;
  }

  operation start_direct(const cargo& load, const decision& plan, bool watched) {
    // A stream sync ends a blocking call sooner than an event does.
    const bool needs_event = flight_ || watched || !progress_.ended();
    event_pool::event done;
    if (needs_event) done = timer_.is_on() ? engine_.timestamps.blank() : engine_.events.take();
    enqueue_direct(load, plan);
    unfollowed_ = true;
    if (!needs_event) return {};
    record(done, stream_);
    timer_.stop_at(done.get());
    unfollowed_ = false;
    return {engine_.owner, std::move(done)};
  }

  void enqueue_direct(const cargo& load, const decision& plan) {
    enqueue_direct_copy(engine_, load, stage_for(load, plan), plan.yield_bytes,
                        where_.capturing ? nullptr : &queue_, timer_);
    count({load.facts.bytes, plan.via, false});
  }

  operation copy_after_stream(const cargo& load, fallback reason) {
    switch_on_timer(false);
    timer_.prepare_stop(engine_.timestamps);
    if (tally_.parts == 0) timer_.restart();
    wait_for_earlier_work(stream_, engine_.events);
    unfollowed_ = true;
    if (timer_.is_on() && !timer_.has_started()) {
      // The host may do all of the copy, and would not wait for a timestamp before it.
      timer_.start(stream_);
      synchronize(stream_);
    }
    load.copy_without_staging(stream_);
    timer_.stop(stream_);
    count({load.facts.bytes, route::dma, false, reason});
    synchronize(stream_);
    unfollowed_ = false;
    return {};
  }

  void count(const transfer_report& part) {
    engine_.count(part);
    tally_.add(part);
  }

  static const char* name_of(const copy_facts& copy) {
    if (!copy.crosses_link()) return "copy";
    return copy.way() == direction::upload ? "upload" : "download";
  }

  [[nodiscard]] device_stage stage_for(const cargo& load, const decision& plan) const {
    return {load.facts.way(), stream_, plan.via == route::kernel ? where_.kernels : nullptr};
  }

  const venue& where_;
  engine_state& engine_;
  CUstream stream_;
  queue_room queue_;
  owned<in_flight> flight_;
  stopwatch timer_;
  operation progress_;
  report_tally tally_;
  bool unfollowed_ = false;  // The stream may hold work of ours that `progress_` doesn't cover.
};

/// A call that has one cargo.
CUFERRY_PER_BINARY inline owned<in_flight> carry(const venue& where, const cargo& load) {
  dispatch run(where);
  run.admit(load);
  run.start(load);
  return run.finish();
}

}  // namespace detail
CUFERRY_NAMESPACE_END
