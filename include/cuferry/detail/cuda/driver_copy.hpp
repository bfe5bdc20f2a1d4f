#pragma once

#include <cuferry/detail/common/copy_types.hpp>
#include <cuferry/detail/common/tuning.hpp>
#include <cuferry/detail/cuda/dma.hpp>
#include <cuferry/detail/cuda/event_pool.hpp>
#include <cuferry/detail/cuda/pointer.hpp>
#include <cuferry/detail/cuda/stream.hpp>
#include <cuferry/detail/os/backoff.hpp>

#include <algorithm>
#include <cstddef>

CUFERRY_DETAIL_BEGIN

/// Waits for all the work that the stream's next copy would have to wait for. Unlike a sync of the
/// stream, it naps if the wait is long.
inline void wait_for_earlier_work(CUstream stream, event_pool& events) {
  if (is_surely_idle(stream)) return;
  const auto reached = events.take();
  record(reached, stream);
  for (backoff wait(tuning::caller_spin); !is_over(reached.get());) wait.pause();
  check(driver().event_query(reached.get()), "waiting for a stream");
}

/// Whether the stream's next copy would start at once.
inline bool is_idle(CUstream stream, event_pool& events) {
  if (!trails_legacy_stream(stream)) return driver().stream_query(stream) == CUDA_SUCCESS;
  const auto reached = events.take();
  record(reached, stream);
  return driver().event_query(reached.get()) == CUDA_SUCCESS;
}

/// Whether the stream's next copy might follow work that is on another stream: the legacy one and
/// the blocking ones follow each other.
inline bool may_follow_others(CUstream stream, event_pool& events) {
  return (stream == CU_STREAM_LEGACY || trails_legacy_stream(stream)) && !is_idle(stream, events);
}

/// Does a blocking copy on the legacy stream and waits for it, with as few other calls as possible.
/// Returns false if the driver doesn't take the copy as it is. The caller then finds the cause, or
/// another way to copy.
inline bool try_legacy_copy(const byte_copy& copy) {
  const driver_api& api = driver();
  const relaxed_capture relaxed;
  // The first call fails while a blocking stream is being captured. A copy on the legacy stream
  // would ruin that capture.
  CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
  return api.stream_is_capturing(CU_STREAM_LEGACY, &capture) == CUDA_SUCCESS &&
         api.memcpy_blocking(address_of(copy.dst), address_of(copy.src), copy.bytes) ==
             CUDA_SUCCESS &&
         api.stream_synchronize(CU_STREAM_LEGACY) == CUDA_SUCCESS;
}

/// How many of `bytes` the driver takes in one copy. It refuses a host range that runs out of the
/// registration where the range starts, so the copy must be cut there.
inline std::size_t accepted_bytes(const memory_info& dst, const memory_info& src,
                                  std::size_t bytes) {
  for (const memory_info* side : {&dst, &src}) {
    if (side->kind == memory_kind::pageable) bytes = std::min(bytes, side->extent);
  }
  return bytes;
}

/// Has the driver do a copy, in as many parts as it needs.
inline void enqueue_driver_copy(const byte_copy& copy, const memory_info& dst,
                                const memory_info& src, CUstream stream) {
  // A range that overruns its device allocation stays whole, for the driver to judge.
  const bool overruns = (dst.kind == memory_kind::device && !dst.whole()) ||
                        (src.kind == memory_kind::device && !src.whole());
  std::size_t bytes = overruns ? copy.bytes : accepted_bytes(dst, src, copy.bytes);
  enqueue_copy({copy.dst, copy.src, bytes}, stream);
  for (std::size_t at = bytes; at < copy.bytes; at += bytes) {
    const std::size_t left = copy.bytes - at;
    bytes = accepted_bytes(inspect(copy.dst + at, left), inspect(copy.src + at, left), left);
    enqueue_copy({copy.dst + at, copy.src + at, bytes}, stream);
  }
}

inline void enqueue_driver_copy(const byte_copy& copy, CUstream stream) {
  enqueue_driver_copy(copy, inspect(copy.dst, copy.bytes), inspect(copy.src, copy.bytes), stream);
}

/// Has the driver copy rows. If a side runs out of its registration, the driver would refuse a 2D
/// copy, so the rows then go one by one.
inline void enqueue_driver_copy(const row_copy& rows, CUstream stream) {
  const auto is_partly_pinned = [&](const std::byte* data, std::size_t pitch) {
    const memory_info side = inspect(data, (rows.height - 1) * pitch + rows.width);
    return side.kind == memory_kind::pageable && !side.whole();
  };
  if (is_partly_pinned(rows.dst, rows.dst_pitch) || is_partly_pinned(rows.src, rows.src_pitch)) {
    for (std::size_t row = 0; row < rows.height; ++row) enqueue_driver_copy(rows.row(row), stream);
  } else {
    enqueue_copy(rows, stream);
  }
}

CUFERRY_DETAIL_END
