#pragma once

#include <cuferry/core/error.hpp>
#include <cuferry/detail/cuda/pinned_region.hpp>
#include <cuferry/detail/cuda/pointer.hpp>
#include <cuferry/detail/cuda/stream.hpp>
#include <cuferry/detail/kernels/table.hpp>
#include <cuferry/detail/pipeline/default_engine.hpp>
#include <cuferry/detail/pipeline/options.hpp>
#include <cuferry/detail/plan/route.hpp>

#include <cstddef>
#include <memory>
#include <optional>

CUFERRY_NAMESPACE_BEGIN
namespace detail {

/// Where one call runs. While it lives, that context is current.
class venue {
 public:
  /// `device` holds the call's device memory, or is negative. If `stays_local`, the driver can't
  /// simply do the work from another GPU's stream.
  CUFERRY_PER_BINARY venue(const char* name, const options& policy, mode wait, int device,
                           bool stays_local)
      : call(name),
        how(policy),
        kernels(registered_kernels()),
        home(choose_context(device, stays_local)),
        engine(how.engine ? checked_engine() : default_engine_for(home)),
        returns_handle(wait == mode::async),
        blocking(wait == mode::blocking || detour),
        scope(home),
        capturing(is_capturing(how.stream)) {
    if (how.wanted == route::kernel) require_kernels();
  }

  [[noreturn]] void refuse_capture() const {
    throw error(
        cudaErrorStreamCaptureUnsupported, cuda_category(),
        text("cuferry::%s: a graph can hold only an _async copy, and only of pinned or device"
             " memory; a conversion needs its kernel too",
             call));
  }

  /// If the caller's default stream is on another GPU than the memory, waits for it. The call then
  /// runs on the memory's default stream as a blocking one, which keeps the order of both.
  CUFERRY_PER_BINARY void wait_for_callers_stream() const {
    if (!detour) return;
    const context_scope callers(*detour);
    if (is_capturing(how.stream)) refuse_capture();
    wait_for_earlier_work(how.stream, default_engine_for(*detour)->events);
  }

  [[nodiscard]] copy_facts facts_of(memory_kind dst, memory_kind src, std::size_t bytes) const {
    return {dst, src, bytes, blocking, how.wanted, how.urgency};
  }

  /// Whether GPU memory is one allocation on the stream's device. Otherwise chunks and kernels
  /// could run unnoticed into a neighbour, where the driver can tell. Host memory always passes.
  [[nodiscard]] bool is_local(const memory_info& side) const {
    if (side.kind == memory_kind::device) return side.whole() && side.device == engine->device;
    return side.kind != memory_kind::managed || side.whole();
  }

  /// Whether a kernel on the stream can reach that side, or else its slot.
  [[nodiscard]] bool kernel_reaches(const memory_info& side, access_right needed) const {
    if (side.kind == memory_kind::pageable) return true;
    if (side.kind == memory_kind::pinned)
      return is_mapped(side.data) && is_accessible(side, needed);
    if (!is_local(side) || (side.owner != nullptr && side.owner != home.handle)) return false;
    return side.kind == memory_kind::managed || is_accessible(side, needed);
  }

  [[nodiscard]] bool kernel_reaches(const memory_info& dst, const memory_info& src) const {
    return kernel_reaches(dst, access_right::write) && kernel_reaches(src, access_right::read);
  }

  /// Whether a kernel may take over what DMA does badly.
  [[nodiscard]] bool may_launch(const copy_facts& copy) const {
    return (how.wanted != route::dma || !copy.crosses_link()) && engine->kernels.usable(kernels);
  }

  const char* const call;
  const options& how;
  const kernel_table* const kernels;
  std::optional<context> detour;  ///< The caller's context, where that is not `home`.
  const context home;
  const std::shared_ptr<engine_state> engine;
  const bool returns_handle;
  const bool blocking;
  const context_scope scope;
  const bool capturing;

 private:
  context choose_context(int device, bool stays_local) {
    if (!is_default_stream(how.stream)) return context_of(how.stream);
    const auto current = context::current();
    if (!current) {
      // Not the runtime's choice of device 0, on which it would start a context.
      return device < 0 && how.engine ? how.engine->owner : context::of_device(device);
    }
    if (device < 0 || !stays_local || device == current_context_device()) return *current;
    detour = current;
    return context::of_device(device);
  }

  [[nodiscard]] std::shared_ptr<engine_state> checked_engine() const {
    if (how.engine->owner.id == home.id) return how.engine;
    if (!how.engine->owner.alive()) throw how.engine->reset_error();
    reject(call, text("the engine serves device %d, but the stream belongs elsewhere",
                      how.engine->device));
  }

  void require_kernels() const {
    if (kernels == nullptr) {
      reject(call,
             "route::kernel needs the copy kernels; include <cuferry/cuferry.cuh> in a .cu file");
    }
    const cudaError_t status = engine->kernels.load(*kernels);
    if (status != cudaSuccess) fail(status, "loading the copy kernels");
  }
};

/// The device of whichever side is device memory, or a negative number.
inline int device_of(const memory_info& dst, const memory_info& src) {
  return dst.kind == memory_kind::device ? dst.device : src.device;
}

/// For work that the driver can't do, managed memory counts as the device's.
inline memory_kind side_kind(const memory_info& side) {
  return side.kind == memory_kind::managed ? memory_kind::device : side.kind;
}

inline bool has_pageable(const memory_info& dst, const memory_info& src) {
  return dst.kind == memory_kind::pageable || src.kind == memory_kind::pageable;
}

}  // namespace detail
CUFERRY_NAMESPACE_END
