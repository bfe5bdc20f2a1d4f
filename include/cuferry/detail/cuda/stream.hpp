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

/// The stream's id. Unlike a handle, an id is never reused, and it differs between the threads'
/// default streams. Asking for the id of a capturing stream ruins the capture.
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

/// Whether `stream` is a blocking stream, whose next work also waits for the legacy stream. While
/// `stream` itself is idle, neither a query nor a sync of it shows the legacy stream's work. The
/// legacy stream is not queried, because that could ruin a capture that another thread starts.
/// `stream` must not be capturing, since asking for its flags would ruin that capture.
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

/// Whether the stream belongs to the current context, is not being captured, and is not a blocking
/// stream, so that a query covers all the work that it waits for. False too if a CUDA call fails.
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

/// Throws if the stream has failed. A GPU fault shows only in the result of a CUDA call, so a
/// thread that polls a flag which the stream writes must call this now and then.
inline void check_for_fault(CUstream stream) {
  const CUresult status = driver().stream_query(stream);
  if (status != CUDA_ERROR_NOT_READY) check(status, "waiting for a stream");
}

CUFERRY_DETAIL_END
