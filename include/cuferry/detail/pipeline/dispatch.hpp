#pragma once

#include <cuferry/core/error.hpp>
#include <cuferry/detail/cuda/driver_copy.hpp>
#include <cuferry/detail/pipeline/decision.hpp>
#include <cuferry/detail/pipeline/direct_copy.hpp>
#include <cuferry/detail/pipeline/in_flight.hpp>
#include <cuferry/detail/pipeline/lag_watch.hpp>
#include <cuferry/detail/pipeline/staged_copy.hpp>
#include <cuferry/detail/pipeline/venue.hpp>

#include <cstddef>
#include <memory>
#include <optional>
#include <utility>
#include <variant>

CUFERRY_NAMESPACE_BEGIN
namespace detail {

/// Carries out one call, as one or more cargoes in turn. If the call throws instead of getting to
/// `finish`, all that it has enqueued finishes first.
class dispatch {
 public:
  CUFERRY_PER_BINARY explicit dispatch(const venue& where)
      : where_(where), engine_(*where.engine), stream_(where.how.stream) {
    where.wait_for_callers_stream();
    if (where.capturing) return;
    // More than one, so that the backlog shrinks even if every call detaches its transfer.
    engine_.detached.collect(2);
    // Allocated first, because nothing may throw once the last copy is on its way.
    if (!where.blocking) flight_ = std::make_unique<in_flight>(in_flight{where.engine, {}, {}});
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

  void start(const cargo& load) {
    if (where_.how.huge_pages && load.facts.dst == memory_kind::pageable) load.advise_huge_pages();
    auto earlier = progress_.ended() ? nullptr : std::make_unique<operation>();
    operation next = enqueue(load);
    if (earlier) *earlier = std::move(progress_);
    progress_ = std::move(next);
    progress_.follow(std::move(earlier));
    if (progress_.ended() && progress_.failed()) throw progress_.failure();
  }

  /// Returns null if there is nothing left to wait for.
  std::unique_ptr<in_flight> finish() {
    if (flight_) {
      flight_->progress = std::exchange(progress_, {});
      return std::move(flight_);
    }
    progress_.wait_for();
    if (progress_.failed()) throw progress_.failure();
    if (std::exchange(unfollowed_, false)) synchronize(stream_);
    return nullptr;
  }

 private:
  operation enqueue(const cargo& load) {
    const decision plan = decide(where_, load);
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
        if (!where_.blocking) watch->stamp_start(stream_, engine_.timestamps);
      }
    }
    operation progress = plan.way_there == path::staged
                             ? start_staged(load, plan)
                             : start_direct(load, plan, watch.has_value());
    if (watch) watch->stamp_end(stream_);
    progress.watch(std::move(watch));
    return progress;
  }

  operation start_staged(const cargo& load, const decision& plan) {
    if (!load.local) return copy_after_stream(load, fallback::foreign_memory);
    auto started = start_staged_copy(engine_, load, stage_for(load, plan), plan.yield_bytes);
    if (const auto* why = std::get_if<fallback>(&started)) return copy_after_stream(load, *why);
    unfollowed_ = false;
    engine_.count(load.facts.bytes, true, plan.via);
    return std::get<operation>(std::move(started));
  }

  operation start_direct(const cargo& load, const decision& plan, bool watched) {
    // A stream sync ends a blocking call sooner than an event does.
    const bool needs_event = !where_.blocking || watched || !progress_.ended();
    auto done = needs_event ? engine_.events.take() : event_pool::event();
    enqueue_direct(load, plan);
    unfollowed_ = true;
    if (!needs_event) return {};
    record(done, stream_);
    unfollowed_ = false;
    return {engine_.owner, std::move(done)};
  }

  void enqueue_direct(const cargo& load, const decision& plan) {
    enqueue_direct_copy(engine_, load, stage_for(load, plan), plan.yield_bytes, where_.capturing);
    engine_.count(load.facts.bytes, false, plan.via);
  }

  operation copy_after_stream(const cargo& load, fallback reason) {
    wait_for_earlier_work(stream_, engine_.events);
    unfollowed_ = true;
    load.copy_without_staging(stream_);
    engine_.count(load.facts.bytes, false, route::dma);
    if (reason != fallback::none) engine_.count_fallback(reason);
    synchronize(stream_);
    unfollowed_ = false;
    return {};
  }

  [[nodiscard]] device_stage stage_for(const cargo& load, const decision& plan) const {
    return {load.facts.way(), stream_, plan.via == route::kernel ? where_.kernels : nullptr};
  }

  const venue& where_;
  engine_state& engine_;
  CUstream stream_;
  std::unique_ptr<in_flight> flight_;
  operation progress_;
  bool unfollowed_ = false;  // The stream may hold work of ours that `progress_` doesn't cover.
};

/// A call that has one cargo.
CUFERRY_PER_BINARY inline std::unique_ptr<in_flight> carry(const venue& where, const cargo& load) {
  dispatch run(where);
  run.admit(load);
  run.start(load);
  return run.finish();
}

}  // namespace detail
CUFERRY_NAMESPACE_END
