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

/// Whether work that is enqueued now would follow nothing. False too if that can't be told safely,
/// as under capture or from another context.
inline bool is_idle(CUstream stream) {
  const driver_api& api = driver();
  const auto has_drained = [&](CUstream each) {
    // Querying a stream that a capture involves would ruin that capture.
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    return api.stream_is_capturing(each, &capture) == CUDA_SUCCESS &&
           capture == CU_STREAM_CAPTURE_STATUS_NONE && api.stream_query(each) == CUDA_SUCCESS;
  };
  CUcontext current = nullptr;
  CUcontext own = nullptr;
  unsigned flags = 0;
  if (api.context_current(&current) != CUDA_SUCCESS || current == nullptr) return false;
  if (!has_drained(stream)) return false;
  if (stream == CU_STREAM_LEGACY) return true;
  return api.stream_context(stream, &own) == CUDA_SUCCESS && own == current &&
         api.stream_flags(stream, &flags) == CUDA_SUCCESS &&
         ((flags & CU_STREAM_NON_BLOCKING) != 0 || has_drained(CU_STREAM_LEGACY));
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
