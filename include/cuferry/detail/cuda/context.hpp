#pragma once

#include <cuferry/config.hpp>
#include <cuferry/detail/cuda/driver.hpp>

#include <memory>
#include <optional>

CUFERRY_DETAIL_BEGIN

/// Names a CUDA context. `cudaDeviceReset` keeps the handle but changes the id.
struct context {
  CUcontext handle = nullptr;
  unsigned long long id = 0;

  static context of(CUcontext handle) {
    context result{handle};
    check(driver().context_id(handle, &result.id), "identifying a context");
    return result;
  }

  /// The calling thread's context. A new thread has none, nor has one that just reset its device.
  static std::optional<context> current() {
    context result;
    check(driver().context_current(&result.handle), "finding the current context");
    if (result.handle == nullptr) return std::nullopt;
    if (driver().context_id(result.handle, &result.id) != CUDA_SUCCESS) return std::nullopt;
    return result;
  }

  /// Whether the runtime's context for `device` exists.
  static bool is_started(CUdevice device) {
    unsigned flags = 0;
    int active = 0;
    check(driver().primary_state(device, &flags, &active), "querying a device");
    return active != 0;
  }

  /// The context that the runtime uses for `device`, started if need be.
  static context of_device(int device) {
    if (device == current_device) {
      if (const auto found = current()) return *found;
      const cudaError_t status = cudaGetDevice(&device);
      if (status != cudaSuccess) fail(status, "finding the current device");
    }
    CUdevice gpu = 0;
    if (const CUresult status = driver().device_get(&gpu, device); status != CUDA_SUCCESS) {
      throw cuda_error(status, text("looking for device %d", device));
    }
    const bool active = is_started(gpu);
    CUcontext primary = nullptr;
    check(driver().primary_retain(&primary, gpu), "starting a device");
    // Like the runtime, cuferry keeps one reference for good to a context that it has started. If
    // the context was already active, the reference that was just taken is not needed.
    if (active) driver().primary_release(gpu);
    return of(primary);
  }

  /// False after a device reset, which leaves the context's events and registrations dangling.
  [[nodiscard]] bool alive() const {
    unsigned long long now = 0;
    return handle != nullptr && driver().context_id(handle, &now) == CUDA_SUCCESS && now == id;
  }
};

/// While it lives, this thread's calls can't break a graph capture on another stream.
class relaxed_capture {
 public:
  relaxed_capture()
      : api_(driver()), swapped_(api_.exchange_capture_mode(&mode_) == CUDA_SUCCESS) {}

  relaxed_capture(const relaxed_capture&) = delete;
  relaxed_capture& operator=(const relaxed_capture&) = delete;

  ~relaxed_capture() {
    if (swapped_) api_.exchange_capture_mode(&mode_);
  }

 private:
  const driver_api& api_;
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
  bool swapped_;
};

struct pop_context {
  void operator()(CUcontext popped) const { driver().context_pop(&popped); }
};

/// While it lives, `target` is the calling thread's current context, and the thread's capture mode
/// is relaxed. Its destructor restores both.
class context_scope {
 public:
  explicit context_scope(const context& target) {
    CUcontext current = nullptr;
    check(driver().context_current(&current), "finding the current context");
    if (current == target.handle) return;
    check(driver().context_push(target.handle), "entering a context");
    pushed_ = {target.handle, {}};
  }

 private:
  relaxed_capture relaxed_;
  std::unique_ptr<CUctx_st, pop_context> pushed_;
};

/// Runs a destructor's CUDA calls with `owner` current. It does nothing if that context is gone,
/// because the context's objects were destroyed with it.
template <class Cleanup>
void clean_up_in(const context& owner, const Cleanup& cleanup) noexcept {
  try {
    if (!owner.alive()) return;
    const relaxed_capture relaxed;
    // The cleanup runs even if the push fails. A registration that outlived its mapping would send
    // DMA to the old pages once other memory is mapped at that address.
    const bool pushed = driver().context_push(owner.handle) == CUDA_SUCCESS;
    const std::unique_ptr<CUctx_st, pop_context> entered(pushed ? owner.handle : nullptr);
    cleanup();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): CUDA is past caring
  }
}

CUFERRY_DETAIL_END
