#pragma once

// Kernels of the program's own, for a real GPU. Linking them brings cuferry's kernels too.

#include <cuda_runtime_api.h>

#include <chrono>

namespace support {

void launch_empty_kernel(cudaStream_t where);

/// Keeps one thread busy for that long.
void launch_delay(cudaStream_t where, std::chrono::microseconds time);

/// Fills every SM with threads for that long, so that no other kernel can start.
void launch_on_every_sm(cudaStream_t where, std::chrono::microseconds time);

}  // namespace support
