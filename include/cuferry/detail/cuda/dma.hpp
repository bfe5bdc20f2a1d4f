#pragma once

// The driver's asynchronous copies, of a range, of rows and of a list.

#include <cuferry/detail/common/arithmetic.hpp>
#include <cuferry/detail/common/copy_types.hpp>
#include <cuferry/detail/cuda/driver.hpp>

#include <array>
#include <cstddef>

CUFERRY_DETAIL_BEGIN

inline void check_copy(CUresult status, const byte_copy& copy) {
  if (status == CUDA_SUCCESS) return;
  throw cuda_error(status, text("copying %zu bytes from %p to %p", copy.bytes,
                                static_cast<const void*>(copy.src), static_cast<void*>(copy.dst)));
}

inline void enqueue_copy(const byte_copy& copy, CUstream stream) {
  check_copy(driver().memcpy_async(address_of(copy.dst), address_of(copy.src), copy.bytes, stream),
             copy);
}

/// Whether the driver takes all the rows in one 2D copy.
inline bool is_one_dma(const row_copy& rows) {
  return rows.height > 1 && dma_takes_pitches(rows.width, rows.dst_pitch, rows.src_pitch);
}

inline void enqueue_copy(const row_copy& rows, CUstream stream) {
  if (!is_one_dma(rows)) {
    for (std::size_t row = 0; row < rows.height; ++row) enqueue_copy(rows.row(row), stream);
    return;
  }
  CUDA_MEMCPY2D copy{};  // NOLINT(bugprone-invalid-enum-default-initialization)
  copy.dstMemoryType = copy.srcMemoryType = CU_MEMORYTYPE_UNIFIED;
  copy.dstDevice = address_of(rows.dst);
  copy.dstPitch = rows.dst_pitch;
  copy.srcDevice = address_of(rows.src);
  copy.srcPitch = rows.src_pitch;
  copy.WidthInBytes = rows.width;
  copy.Height = rows.height;
  check_copy(driver().memcpy_2d_async(&copy, stream),
             {rows.dst, rows.src, rows.width * rows.height});
}

inline constexpr std::size_t max_batch_call = 512;

/// Enqueues up to `max_batch_call` copies in one driver call. `batches_copies` must be true for the
/// device, and the stream must be neither a default one nor capturing.
[[nodiscard]] inline CUresult enqueue_batch([[maybe_unused]] const byte_copy* list,
                                            [[maybe_unused]] std::size_t count,
                                            [[maybe_unused]] CUstream stream) {
#if CUDA_VERSION >= 12080
  std::array<CUdeviceptr, max_batch_call> dsts;
  std::array<CUdeviceptr, max_batch_call> srcs;
  std::array<std::size_t, max_batch_call> sizes;
  for (std::size_t i = 0; i < count; ++i) {
    dsts[i] = address_of(list[i].dst);
    srcs[i] = address_of(list[i].src);
    sizes[i] = list[i].bytes;
  }
  CUmemcpyAttributes in_order{};
  in_order.srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM;
  const std::size_t from_first = 0;
  std::size_t failed = 0;
  return driver().memcpy_batch_async(dsts.data(), srcs.data(), sizes.data(), count, &in_order,
                                     &from_first, 1, &failed, stream);
#else
  return CUDA_ERROR_NOT_SUPPORTED;
#endif
}

CUFERRY_DETAIL_END
