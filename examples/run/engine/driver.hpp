#pragma once

// The engine library's own questions to the driver. It uses cuferry only through the C API, which
// doesn't answer these.

#include <cuda.h>
#include <cudaTypedefs.h>

#include <cstddef>
#include <cstdint>
#include <memory>

namespace run {

struct driver_api {
  PFN_cuCtxGetCurrent_v4000 context_current;
  PFN_cuCtxGetDevice_v2000 context_device;
  PFN_cuCtxGetId_v12000 context_id;
  PFN_cuDeviceGetCount_v2000 device_count;
  PFN_cuEventCreate_v2000 event_create;
  PFN_cuEventDestroy_v4000 event_destroy;
  PFN_cuEventElapsedTime_v2000 event_elapsed;
  PFN_cuEventQuery_v2000 event_query;
  PFN_cuEventRecord_v2000 event_record;
  PFN_cuPointerGetAttributes_v7000 pointer_attributes;
  PFN_cuStreamGetCtx_v9020 stream_context;
  PFN_cuStreamGetFlags_v5050 stream_flags;
  PFN_cuStreamIsCapturing_v10000 stream_is_capturing;
  PFN_cuStreamQuery_v2000 stream_query;
  PFN_cuThreadExchangeStreamCaptureMode_v10010 exchange_capture_mode;
  PFN_cuGetProcAddress_v12000 get_proc_address;
};

/// It comes before any other function of this file. False if the driver lacks a function.
bool load_driver(PFN_cuGetProcAddress_v12000 find);

const driver_api& driver();

enum class memory_kind { pageable, pinned, managed, device, array, unknown };

struct allocation {
  memory_kind kind;
  int device = -1;         ///< For device memory.
  std::uintptr_t end = 0;  ///< For device memory.
};

allocation allocation_at(std::uintptr_t address);

/// While it lives, this thread's calls can't break a graph capture on another stream.
class relaxed_capture {
 public:
  relaxed_capture() : has_swapped_(driver().exchange_capture_mode(&mode_) == CUDA_SUCCESS) {}
  relaxed_capture(const relaxed_capture&) = delete;
  relaxed_capture& operator=(const relaxed_capture&) = delete;
  ~relaxed_capture() {
    if (has_swapped_) driver().exchange_capture_mode(&mode_);
  }

 private:
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
  bool has_swapped_;
};

enum class stream_state {
  usable,
  captured,  ///< Or it is the legacy stream, while a capture forbids its use.
  foreign,   ///< It is not the current context's, or the thread has no context.
};

stream_state state_of(CUstream stream);

struct destroy_event {
  void operator()(CUevent done) const { driver().event_destroy(done); }
};

using event = std::unique_ptr<CUevent_st, destroy_event>;

/// A new event at the end of a usable stream, or null if that fails.
event record_event(CUstream stream, unsigned flags);

/// Whether the next copy on a usable stream would start at once.
bool is_idle(CUstream stream);

}  // namespace run
