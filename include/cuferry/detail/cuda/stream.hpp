#pragma once

#include <cuferry/detail/cuda/context.hpp>

CUFERRY_NAMESPACE_BEGIN
namespace detail {

/// These two handles mean the default stream of whichever context is current.
inline bool is_default_stream(CUstream stream) {
  return stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD;
}

inline context context_of(CUstream stream) {
  CUcontext handle = nullptr;
  check(driver().stream_context(stream, &handle), "finding a stream's context");
  return context::of(handle);
}

/// Unlike a handle, an id is never reused, and tells the threads' default streams apart.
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

/// False too if a capture involves the stream, which a query would ruin.
inline bool has_drained(CUstream stream) {
  CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
  return driver().stream_is_capturing(stream, &capture) == CUDA_SUCCESS &&
         capture == CU_STREAM_CAPTURE_STATUS_NONE && driver().stream_query(stream) == CUDA_SUCCESS;
}

/// Whether the stream's next work may have to wait for the legacy stream's, which neither a query
/// nor a sync of the stream itself shows. Its context must be current.
inline bool trails_legacy_stream(CUstream stream) {
  if (stream == CU_STREAM_LEGACY) return false;
  unsigned flags = 0;
  if (driver().stream_flags(stream, &flags) != CUDA_SUCCESS) return true;
  return (flags & CU_STREAM_NON_BLOCKING) == 0 && !has_drained(CU_STREAM_LEGACY);
}

/// Whether work that is enqueued now would follow nothing. False too if that can't be told.
inline bool is_idle(CUstream stream) {
  CUcontext current = nullptr;
  CUcontext own = nullptr;
  return driver().context_current(&current) == CUDA_SUCCESS && current != nullptr &&
         has_drained(stream) && driver().stream_context(stream, &own) == CUDA_SUCCESS &&
         own == current && !trails_legacy_stream(stream);
}

inline void synchronize(CUstream stream) {
  check(driver().stream_synchronize(stream), "waiting for a stream");
}

/// Runs `enqueue`. If that fails halfway, lets what it did enqueue finish before it rethrows.
template <class Enqueue>
void drain_on_failure(CUstream stream, const Enqueue& enqueue) {
  try {
    enqueue();
  } catch (...) {
    driver().stream_synchronize(stream);
    throw;
  }
}

}  // namespace detail
CUFERRY_NAMESPACE_END
