#pragma once

// The list of the driver's copy calls that the preloaded library stands in front of.
//
// Each row is X(identifier, symbol, suffix, describe, parameters, arguments). The symbol is the
// call's name in libcuda for the legacy default stream, and the suffix makes it the name for the
// per-thread one. `describe` is the function of describe.hpp that takes the arguments.

#include <cuda.h>

// clang-format off
#define CUFERRY_RUN_RANGE(X, identifier, blocking, async, describe, Dst, Src)                      \
  X(identifier, blocking, "_ptds", describe, (Dst dst, Src src, size_t bytes), (dst, src, bytes))  \
  X(identifier##_async, async, "_ptsz", describe,                                                  \
    (Dst dst, Src src, size_t bytes, CUstream stream), (dst, src, bytes, stream))

#define CUFERRY_RUN_BOX(X, identifier, blocking, async, describe, Box)                             \
  X(identifier, blocking, "_ptds", describe, (const Box* box), (box))                              \
  X(identifier##_async, async, "_ptsz", describe, (const Box* box, CUstream stream), (box, stream))

#if CUDA_VERSION >= 12080
#define CUFERRY_RUN_BATCHES(X)                                                                     \
  X(batch_12, "cuMemcpyBatchAsync", "_ptsz", describe_batch,                                       \
    (CUdeviceptr* dsts, CUdeviceptr* srcs, size_t* sizes, size_t count,                            \
     CUmemcpyAttributes* attributes, size_t* starts, size_t attribute_count, size_t* failed,       \
     CUstream stream),                                                                             \
    (dsts, srcs, sizes, count, attributes, starts, attribute_count, failed, stream))               \
  X(batch, "cuMemcpyBatchAsync_v2", "_ptsz", describe_batch,                                       \
    (CUdeviceptr* dsts, CUdeviceptr* srcs, size_t* sizes, size_t count,                            \
     CUmemcpyAttributes* attributes, size_t* starts, size_t attribute_count, CUstream stream),     \
    (dsts, srcs, sizes, count, attributes, starts, attribute_count, stream))                       \
  X(batch_3d_12, "cuMemcpy3DBatchAsync", "_ptsz", describe_3d_batch,                               \
    (size_t count, CUDA_MEMCPY3D_BATCH_OP* boxes, size_t* failed, unsigned long long flags,        \
     CUstream stream),                                                                             \
    (count, boxes, failed, flags, stream))                                                         \
  X(batch_3d, "cuMemcpy3DBatchAsync_v2", "_ptsz", describe_3d_batch,                               \
    (size_t count, CUDA_MEMCPY3D_BATCH_OP* boxes, unsigned long long flags, CUstream stream),      \
    (count, boxes, flags, stream))
#else
#define CUFERRY_RUN_BATCHES(X)
#endif

#define CUFERRY_RUN_COPY_CALLS(X)                                                                  \
  CUFERRY_RUN_RANGE(X, unified, "cuMemcpy", "cuMemcpyAsync", describe_unified,                     \
                    CUdeviceptr, CUdeviceptr)                                                      \
  CUFERRY_RUN_RANGE(X, upload, "cuMemcpyHtoD_v2", "cuMemcpyHtoDAsync_v2", describe_upload,         \
                    CUdeviceptr, const void*)                                                      \
  CUFERRY_RUN_RANGE(X, download, "cuMemcpyDtoH_v2", "cuMemcpyDtoHAsync_v2", describe_download,     \
                    void*, CUdeviceptr)                                                            \
  CUFERRY_RUN_RANGE(X, on_device, "cuMemcpyDtoD_v2", "cuMemcpyDtoDAsync_v2", describe_on_device,   \
                    CUdeviceptr, CUdeviceptr)                                                      \
  CUFERRY_RUN_BOX(X, copy_2d, "cuMemcpy2D_v2", "cuMemcpy2DAsync_v2", describe_2d, CUDA_MEMCPY2D)   \
  X(unaligned_2d, "cuMemcpy2DUnaligned_v2", "_ptds", describe_2d,                                  \
    (const CUDA_MEMCPY2D* box), (box))                                                             \
  CUFERRY_RUN_BOX(X, copy_3d, "cuMemcpy3D_v2", "cuMemcpy3DAsync_v2", describe_3d, CUDA_MEMCPY3D)   \
  CUFERRY_RUN_BATCHES(X)
// clang-format on
