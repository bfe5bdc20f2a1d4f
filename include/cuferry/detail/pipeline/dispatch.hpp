#pragma once

#include <cuferry/core/error.hpp>
#include <cuferry/detail/cuda/driver_copy.hpp>
#include <cuferry/detail/pipeline/direct_copy.hpp>
#include <cuferry/detail/pipeline/lag_watch.hpp>
#include <cuferry/detail/pipeline/request.hpp>
#include <cuferry/detail/pipeline/staged_copy.hpp>
#include <cuferry/detail/plan/validate.hpp>

#include <algorithm>
#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <variant>

CUFERRY_NAMESPACE_BEGIN
namespace detail {

/// A transfer that may not have ended yet.
struct in_flight {
  std::shared_ptr<engine_state> engine;
  operation progress;
};

/// Carries out a request.
class CUFERRY_PER_BINARY dispatch {
 public:
  dispatch(const char* call, const byte_copy& copy, const options& how, mode wait)
      : asked_(call, copy, how, wait), engine_(*asked_.engine), stream_(how.stream) {}

  /// Returns null if there is nothing left to wait for.
  std::unique_ptr<in_flight> run() {
    if (asked_.detour) wait_on_detour(*asked_.detour);
    const context_scope scope(asked_.home);
    if (is_capturing(stream_)) {
      capture();
      return nullptr;
    }
    // More than one, so that the backlog shrinks even if every call detaches its transfer.
    engine_.detached.collect(2);
    if (asked_.how.huge_pages && asked_.dst.kind == memory_kind::pageable) {
      advise_huge_pages(asked_.copy.dst, asked_.copy.bytes);
    }

    if (!asked_.facts.blocking) {
      // Allocated first, because nothing may throw once the copy is on its way.
      auto flight = std::make_unique<in_flight>(in_flight{asked_.engine, {}});
      flight->progress = start();
      return flight;
    }
    operation progress = start();
    progress.wait_for();
    if (progress.failed()) throw progress.failure();
    return nullptr;
  }

 private:
  void wait_on_detour(const context& current) const {
    if (is_capturing(stream_)) refuse_capture();
    const relaxed_capture relaxed;
    wait_for_earlier_work(stream_, default_engine_for(current)->events);
  }

  [[noreturn]] void refuse_capture() const {
    throw error(cudaErrorStreamCaptureUnsupported, cuda_category(),
                std::string("cuferry::") + asked_.call +
                    ": a graph can hold only an _async copy, and only of pinned or device memory");
  }

  void capture() {
    if (asked_.facts.blocking || asked_.facts.has(memory_kind::pageable)) refuse_capture();
    enqueue_direct(asked_.decide_for_graph().via, 0);
  }

  operation start() {
    const decision plan = asked_.decide();
    if (plan.way_there == path::after_stream) return copy_after_stream(fallback::none);

    // Both serve only the choice between DMA and a kernel.
    bulk_register::ticket bulk;
    std::optional<lag_watch> watch;
    if (asked_.kernels != nullptr && asked_.facts.crosses_link()) {
      const direction way = asked_.facts.way();
      if (asked_.copy.bytes >= tuning::min_bulk) {
        bulk = engine_.bulk.add(way, plan.via, stream_, engine_.events);
      }
      if (asked_.how.wanted == route::automatic && (plan.via == route::kernel || urgent())) {
        watch.emplace(engine_.lags, way, plan.via, asked_.copy.bytes, stream_, engine_.events);
        if (!asked_.facts.blocking) watch->stamp_start(stream_, engine_.timestamps);
      }
    }
    operation progress =
        plan.way_there == path::staged ? start_staged(plan) : start_direct(plan, watch.has_value());
    if (watch) watch->stamp_end(stream_);
    progress.watch(std::move(watch));
    return progress;
  }

  operation start_staged(const decision& plan) {
    if (!asked_.is_local()) return copy_after_stream(fallback::foreign_memory);
    auto started =
        start_staged_copy(engine_, asked_.copy, stage_for(plan.via), plan.yield_bytes, urgent());
    if (const auto* reason = std::get_if<fallback>(&started)) return copy_after_stream(*reason);
    engine_.count(asked_.copy.bytes, true, plan.via);
    return std::get<operation>(std::move(started));
  }

  operation start_direct(const decision& plan, bool watched) {
    if (asked_.facts.blocking && !watched) {
      enqueue_direct(plan.via, plan.yield_bytes);
      synchronize(stream_);
      return {};
    }
    auto done = engine_.events.take();
    enqueue_direct(plan.via, plan.yield_bytes);
    drain_on_failure(stream_, [&] { record(done, stream_); });
    return {engine_.owner, std::move(done)};
  }

  void enqueue_direct(route via, std::size_t yield_bytes) {
    enqueue_direct_copy(engine_, asked_.copy, stage_for(via), yield_bytes);
    engine_.count(asked_.copy.bytes, false, via);
  }

  operation copy_after_stream(fallback reason) {
    wait_for_earlier_work(stream_, engine_.events);
    enqueue_driver_copy(asked_.copy, asked_.dst, asked_.src, stream_);
    engine_.count(asked_.copy.bytes, false, route::dma, reason);
    synchronize(stream_);
    return {};
  }

  [[nodiscard]] bool urgent() const { return asked_.how.urgency == priority::urgent; }

  [[nodiscard]] device_stage stage_for(route via) const {
    return {asked_.facts.way(), stream_, via == route::kernel ? asked_.kernels : nullptr};
  }

  const request asked_;
  engine_state& engine_;
  CUstream stream_;
};

/// Whether a call is a plain `cudaMemcpy` that we can't improve on. It then skips the engine: after
/// a pause, the cache misses of finding that alone would make it measurably slower.
CUFERRY_PER_BINARY inline bool needs_no_engine(const byte_copy& copy, const options& how,
                                               mode wait) {
  if (wait != mode::blocking || how.stream != CU_STREAM_LEGACY || how.engine) return false;
  if (how.wanted == route::kernel || how.urgency != priority::normal) return false;
  if (copy.bytes >= tuning::min_bulk) return false;
  if (one_copy_engine_seen() && registered_kernels() != nullptr) return false;
  if (copy.bytes < std::min(tuning::min_staged_upload, tuning::min_staged_download)) return true;
  const copy_facts facts{inspect(copy.dst, copy.bytes).kind, inspect(copy.src, copy.bytes).kind,
                         copy.bytes, true};
  return !how.huge_pages && choose_path(facts, route::dma, false) != path::staged;
}

/// What every public copy comes down to. `call` names it in errors.
CUFERRY_PER_BINARY inline std::unique_ptr<in_flight> submit(const char* call, void* dst,
                                                            const void* src, std::size_t bytes,
                                                            const options& how, mode wait) {
  if (bytes == 0) return nullptr;
  const byte_copy copy = validated(call, dst, src, bytes);
  if (needs_no_engine(copy, how, wait) && try_legacy_copy(copy)) return nullptr;
  return dispatch(call, copy, how, wait).run();
}

}  // namespace detail
CUFERRY_NAMESPACE_END
