#pragma once

#include <cuferry/detail/cuda/context.hpp>

CUFERRY_DETAIL_BEGIN

/// These two handles mean the default stream of whichever context is current.
inline bool is_default_stream(CUstream stream) {
  return stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD;
}

inline context context_of(CUstream stream) {
  CUcontext handle = nullptr;
  check(driver().stream_context(stream, &handle), "finding a stream's context");
  return context::of(handle);
}

/// Unlike a handle, an id is never reused, and tells the threads' default streams apart. Asking for
/// it ruins a capture of the stream.
inline unsigned long long id_of(CUstream stream) {
  unsigned long long id = 0;
  check(driver().stream_id(stream, &id), "identifying a stream");
  return id;
}

inline bool is_capturing(CUstream stream) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  check(driver().stream_is_capturing(stream, &status), "querying a stream");
  return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

/// Whether the stream also follows the legacy one's work, which neither a query nor a sync of it
/// shows while it is idle. Asking the legacy stream could ruin a capture that another thread
/// starts, and this would ruin one of `stream`.
inline bool trails_legacy_stream(CUstream stream) {
  if (stream == CU_STREAM_LEGACY) return false;
  unsigned flags = 0;
  return driver().stream_flags(stream, &flags) != CUDA_SUCCESS ||
         (flags & CU_STREAM_NON_BLOCKING) == 0;
}

/// Whether the stream's next work would start at once, as far as a query can tell.
inline bool is_surely_idle(CUstream stream) {
  return !trails_legacy_stream(stream) && driver().stream_query(stream) == CUDA_SUCCESS;
}

/// Whether the stream is the current context's, is not being captured, and a query of it tells of
/// all the work that it follows. False too if that can't be told.
inline bool is_simple(CUstream stream) {
  const driver_api& api = driver();
  CUcontext current = nullptr;
  CUcontext own = nullptr;
  CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
  return api.context_current(&current) == CUDA_SUCCESS && current != nullptr &&
         api.stream_is_capturing(stream, &capture) == CUDA_SUCCESS &&
         capture == CU_STREAM_CAPTURE_STATUS_NONE && !trails_legacy_stream(stream) &&
         (stream == CU_STREAM_LEGACY ||
          (api.stream_context(stream, &own) == CUDA_SUCCESS && own == current));
}

inline void synchronize(CUstream stream) {
  check(driver().stream_synchronize(stream), "waiting for a stream");
}

/// A GPU fault shows only in a CUDA call, so whoever waits for a flag must make one now and then.
inline void check_for_fault(CUstream stream) {
  const CUresult status = driver().stream_query(stream);
  if (status != CUDA_ERROR_NOT_READY) check(status, "waiting for a stream");
}

CUFERRY_DETAIL_END
