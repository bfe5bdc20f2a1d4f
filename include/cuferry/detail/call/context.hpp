#pragma once

#include <cuferry/detail/call/options.hpp>
#include <cuferry/detail/common/failure.hpp>
#include <cuferry/detail/cuda/pointer.hpp>
#include <cuferry/detail/cuda/stream.hpp>
#include <cuferry/detail/engine/default_engines.hpp>
#include <cuferry/detail/kernels/table.hpp>
#include <cuferry/detail/pinned/region.hpp>
#include <cuferry/detail/routing/route.hpp>

#include <chrono>
#include <cstddef>
#include <memory>
#include <optional>

CUFERRY_DETAIL_BEGIN

/// The CUDA context, engine and capture state of one call. It makes that CUDA context current on
/// the calling thread for as long as it lives, so only that thread may use it.
class call_context {
 public:
  /// `touched` holds the devices of the call's memory, as far as they are known yet. A call on a
  /// default stream runs on the current device. If the call `needs_own_device`, it runs on the
  /// first touched device instead, because pageable memory can be staged only from a stream of the
  /// device that holds the other side of the copy.
  call_context(const call_options& asked, const device_set& touched, bool needs_own_device)
      : options(asked),
        devices(touched),
        kernels(registered_kernels()),
        home(choose_context(touched.first(), needs_own_device)),
        scope(home),
        engine(options.engine != nullptr ? checked_engine() : default_engines::instance().of(home)),
        capturing(is_capturing(options.stream)) {
    if (options.wanted == route::kernel) require_kernels();
  }

  [[noreturn]] void refuse_capture() const {
    throw error(
        cudaErrorStreamCaptureUnsupported, cuda_category(),
        text("cuferry::%s: a graph can hold only an _async copy, and one of pageable memory only"
             " to or from one allocation on the stream's device",
             options.name));
  }

  [[nodiscard]] copy_facts facts_of(memory_kind dst, memory_kind src, std::size_t bytes) const {
    return {dst, src, bytes, options.mode == call_mode::blocking, options.wanted, options.urgency};
  }

  /// Whether device memory lies within one allocation on the stream's device, or managed memory
  /// within one allocation. Host memory always passes. A range that fails is not cut into chunks or
  /// given to a kernel: those could run into a neighbouring allocation unnoticed, whereas the
  /// driver can detect the overrun if it gets the copy whole.
  [[nodiscard]] bool is_local(const memory_info& side) const {
    if (side.kind == memory_kind::device) return side.whole() && side.device == engine->device;
    return side.kind != memory_kind::managed || side.whole();
  }

  /// Whether a kernel on the call's stream can reach `side`. Pageable memory always passes, because
  /// the kernel touches only the staging slots for it.
  [[nodiscard]] bool kernel_reaches(const memory_info& side, access_right needed) const {
    if (side.kind == memory_kind::pageable) return true;
    if (side.kind == memory_kind::pinned)
      return is_mapped(side.data) && is_accessible(side, needed);
    if (!is_local(side) ||
        (side.owner != nullptr && side.owner != home.handle && side.owner != engine->owner.handle))
      return false;
    return side.kind == memory_kind::managed || is_accessible(side, needed);
  }

  [[nodiscard]] bool kernel_reaches(const memory_info& dst, const memory_info& src) const {
    return kernel_reaches(dst, access_right::write) && kernel_reaches(src, access_right::read);
  }

  /// Whether the copy may use a kernel for a shape that DMA moves badly. The kernels must be
  /// loaded, and the policy must not demand DMA for a copy across the link.
  [[nodiscard]] bool may_launch(const copy_facts& copy) const {
    return (options.wanted != route::dma || !copy.crosses_link()) &&
           has_kernels(copy.kernel_saving.count() > 0);
  }

  /// Whether the kernels are loaded. A load waits for every running kernel, and one of those may be
  /// waiting for this very copy. So even a call that `would_gain` from the kernels loads them only
  /// if its policy asks for that, or if it is being captured, since a graph keeps its route for
  /// every launch.
  [[nodiscard]] bool has_kernels(bool would_gain) const {
    if (would_gain && (options.load_kernels || capturing)) load_kernels();
    return engine->kernels.loaded(kernels);
  }

  /// Loads the kernels if they aren't loaded yet, however little they would save. Only an `_async`
  /// call loads them unconditionally. Other calls must not depend on a free SM, so they give up
  /// with `cudaErrorNotReady` if they find none.
  cudaError_t load_kernels() const {  // NOLINT(modernize-use-nodiscard): a call may do without
    if (kernels == nullptr || engine->kernels.loaded(kernels)) return cudaSuccess;
    return options.mode == call_mode::async ? engine->kernels.load(*kernels)
                                            : engine->kernels.try_load(*kernels);
  }

  const call_options& options;
  const device_set devices;
  const kernel_table* kernels;    ///< Null if there are none, or the call has given up on them.
  std::optional<context> detour;  ///< The caller's current context, if the call had to leave it.
  const context home;             ///< The context in which the call runs.
  const context_scope scope;
  const std::shared_ptr<engine_state> engine;
  const bool capturing;

 private:
  context choose_context(int device, bool needs_own_device) {
    if (!is_default_stream(options.stream)) return context_of(options.stream);
    const auto current = context::current();
    if (!current) {
      // The thread has no context. Prefer the device of the memory, or else of the engine, because
      // the runtime would pick device 0 by default and start a context there.
      return device < 0 && options.engine != nullptr ? options.engine->owner
                                                     : context::of_device(device);
    }
    if (device < 0 || !needs_own_device || device == current_context_device()) return *current;
    detour = current;
    return context::of_device(device);
  }

  [[nodiscard]] std::shared_ptr<engine_state> checked_engine() const {
    if (options.engine->owner.id == home.id) return options.engine->shared_from_this();
    if (options.engine->owner.id == resource_owner_of(home).id)
      return options.engine->shared_from_this();
    if (!options.engine->owner.alive()) throw options.engine->reset_error();
    reject(options.name, text("the engine serves device %d, but the stream belongs elsewhere",
                              options.engine->device));
  }

  void require_kernels() const {
    if (kernels == nullptr) {
      reject(options.name,
             "route::kernel needs the copy kernels; include <cuferry/cuferry.cuh> in a .cu file");
    }
    const cudaError_t status = load_kernels();
    if (status != cudaSuccess && status != cudaErrorNotReady)
      fail(status, "loading the copy kernels");
  }
};

inline device_set devices_of(const memory_info& dst, const memory_info& src) {
  device_set devices;
  devices.add(dst.device);
  devices.add(src.device);
  return devices;
}

/// The kind of a side for work that the driver can't do by itself, such as a conversion. For such
/// work, managed memory counts as device memory.
inline memory_kind side_kind(const memory_info& side) {
  return side.kind == memory_kind::managed ? memory_kind::device : side.kind;
}

inline bool has_pageable(const memory_info& dst, const memory_info& src) {
  return dst.kind == memory_kind::pageable || src.kind == memory_kind::pageable;
}

CUFERRY_DETAIL_END
