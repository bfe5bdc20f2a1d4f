#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>

namespace bench {

/// `cub::DeviceMemcpy::Batched`, with lists that the device can read.
void cub_batch(void* const* dsts, const void* const* srcs, const std::size_t* sizes,
               std::size_t count, cudaStream_t stream);

}  // namespace bench
