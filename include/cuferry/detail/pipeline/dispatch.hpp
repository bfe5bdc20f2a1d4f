#pragma once

#include <cuferry/core/error.hpp>
#include <cuferry/detail/cuda/driver_copy.hpp>
#include <cuferry/detail/cuda/pointer.hpp>
#include <cuferry/detail/cuda/stream.hpp>
#include <cuferry/detail/pipeline/engine_state.hpp>
#include <cuferry/detail/pipeline/staged_copy.hpp>
#include <cuferry/detail/plan/path.hpp>
#include <cuferry/detail/plan/validate.hpp>

#include <algorithm>
#include <cstddef>
#include <memory>
#include <string>
#include <utility>
#include <variant>

CUFERRY_NAMESPACE_BEGIN
namespace detail {

/// What a `policy` holds.
struct options {
  CUstream stream = CU_STREAM_LEGACY;    ///< Never null.
  std::shared_ptr<engine_state> engine;  ///< Null for the default engine.
  bool huge_pages = false;
};

/// A transfer that may not have ended yet.
struct in_flight {
  std::shared_ptr<engine_state> engine;
  operation progress;
};

enum class mode { blocking, async };

/// One valid, non-empty copy on its way to the driver or the pipeline.
class CUFERRY_PER_BINARY dispatch {
 public:
  dispatch(const char* call, const byte_copy& copy, const options& how, mode wait)
      : call_(call),
        copy_(copy),
        how_(how),
        blocking_(wait == mode::blocking),
        dst_(inspect(copy.dst, copy.bytes)),
        src_(inspect(copy.src, copy.bytes)) {}

  /// Returns null if there is nothing left to wait for.
  std::unique_ptr<in_flight> run() {
    const context home = choose_context();
    const context_scope scope(home);
    engine_ = how_.engine ? checked_engine(home) : default_engine_for(home);
    if (is_capturing(how_.stream)) {
      capture();
      return nullptr;
    }
    // More than one, so that the backlog shrinks even if every call detaches its transfer.
    engine_->detached.collect(2);
    if (how_.huge_pages && dst_.kind == memory_kind::pageable) {
      advise_huge_pages(copy_.dst, copy_.bytes);
    }

    if (!blocking_) {
      // Allocated first, because nothing may throw once the copy is on its way.
      auto flight = std::make_unique<in_flight>(in_flight{engine_, {}});
      flight->progress = start();
      return flight;
    }
    operation progress = start();
    progress.wait_for();
    if (progress.failed()) throw progress.failure();
    return nullptr;
  }

 private:
  [[nodiscard]] bool has_pageable_side() const {
    return dst_.kind == memory_kind::pageable || src_.kind == memory_kind::pageable;
  }

  [[nodiscard]] const memory_info& device_side() const {
    return dst_.kind == memory_kind::device ? dst_ : src_;
  }

  context choose_context() {
    if (!is_default_stream(how_.stream)) return context_of(how_.stream);
    const int device = device_side().device;
    const auto current = context::current();
    if (!current) {
      // Not the runtime's choice of device 0, on which it would start a context.
      return device < 0 && how_.engine ? how_.engine->owner : context::of_device(device);
    }
    if (device < 0 || !has_pageable_side() || device == current_context_device()) return *current;
    // The memory is on another GPU. Waiting keeps the order of both devices' default streams.
    if (is_capturing(how_.stream)) refuse_capture();
    const relaxed_capture relaxed;
    wait_for_earlier_work(how_.stream, default_engine_for(*current)->events);
    blocking_ = true;
    return context::of_device(device);
  }

  [[nodiscard]] std::shared_ptr<engine_state> checked_engine(const context& home) const {
    if (how_.engine->owner.id == home.id) return how_.engine;
    if (!how_.engine->owner.alive()) throw how_.engine->reset_error();
    reject(call_, "the engine serves device " + std::to_string(how_.engine->device) +
                      ", but the stream belongs elsewhere");
  }

  [[noreturn]] void refuse_capture() const {
    throw error(cudaErrorStreamCaptureUnsupported, cuda_category(),
                std::string("cuferry::") + call_ +
                    ": a graph can hold only an _async copy, and only of pinned or device memory");
  }

  void capture() {
    if (blocking_ || has_pageable_side()) refuse_capture();
    enqueue_by_driver(fallback::none);
  }

  operation start() {
    const path chosen =
        choose_path(dst_.kind, src_.kind, copy_.bytes, blocking_, engine_->driver_suffices);
    if (chosen == path::direct && !blocking_) return start_direct();

    fallback reason = fallback::none;
    if (chosen == path::staged) {
      auto started = start_staged();
      if (auto* progress = std::get_if<operation>(&started)) {
        engine_->count_staged(copy_.bytes);
        return std::move(*progress);
      }
      reason = std::get<fallback>(started);
    }
    if (chosen != path::direct) wait_for_earlier_work(how_.stream, engine_->events);
    enqueue_by_driver(reason);
    synchronize(how_.stream);
    return {};
  }

  std::variant<operation, fallback> start_staged() {
    // Chunks could run unnoticed from one allocation into its neighbour. The driver can tell.
    if (device_side().device != engine_->device || device_side().extent < copy_.bytes) {
      return fallback::foreign_memory;
    }
    const auto way = dst_.kind == memory_kind::device ? direction::upload : direction::download;
    return start_staged_copy(*engine_, way, copy_, how_.stream);
  }

  operation start_direct() {
    auto done = engine_->events.take();
    enqueue_by_driver(fallback::none);
    drain_on_failure(how_.stream, [&] { record(done, how_.stream); });
    return {engine_->owner, std::move(done)};
  }

  void enqueue_by_driver(fallback reason) {
    enqueue_driver_copy(copy_, dst_, src_, how_.stream);
    engine_->count_driver(copy_.bytes, reason);
  }

  const char* call_;
  byte_copy copy_;
  const options& how_;
  bool blocking_;
  memory_info dst_;
  memory_info src_;
  std::shared_ptr<engine_state> engine_;
};

/// Whether a call is a plain `cudaMemcpy` that we can't speed up. It then skips the engine: after a
/// pause, the cache misses of finding that alone would make it measurably slower.
inline bool needs_no_engine(const byte_copy& copy, const options& how, mode wait) {
  if (wait != mode::blocking || how.stream != CU_STREAM_LEGACY || how.engine) return false;
  if (copy.bytes < std::min(tuning::min_staged_upload, tuning::min_staged_download)) return true;
  const memory_kind dst = inspect(copy.dst, copy.bytes).kind;
  const memory_kind src = inspect(copy.src, copy.bytes).kind;
  return !how.huge_pages && choose_path(dst, src, copy.bytes, true, false) != path::staged;
}

/// What every public copy comes down to. `call` names it in errors.
CUFERRY_PER_BINARY inline std::unique_ptr<in_flight> submit(const char* call, void* dst,
                                                            const void* src, std::size_t bytes,
                                                            const options& how, mode wait) {
  if (bytes == 0) return nullptr;
  const byte_copy copy{static_cast<std::byte*>(dst), static_cast<const std::byte*>(src), bytes};
  validate(call, copy);
  if (needs_no_engine(copy, how, wait) && try_legacy_copy(copy)) return nullptr;
  return dispatch(call, copy, how, wait).run();
}

}  // namespace detail
CUFERRY_NAMESPACE_END
