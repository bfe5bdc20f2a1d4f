#pragma once

#include <cuferry/detail/kernels/launch_grid.hpp>
#include <cuferry/detail/kernels/permit.hpp>

#include <cuda_runtime.h>

#include <array>
#include <vector>

// Without `__grid_constant__`, a debug build copies long arguments to every thread's stack.
#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 700
#define CUFERRY_GRID_CONSTANT __grid_constant__
#else
#define CUFERRY_GRID_CONSTANT
#endif

CUFERRY_DETAIL_BEGIN

inline __device__ unsigned thread_index() { return blockIdx.x * blockDim.x + threadIdx.x; }

/// Runs `work` on every thread of the block, unless the host has revoked the launch.
template <class Work>
__device__ void run_if_permitted(const launch_permit& permit, const Work& work) {
  const bool revocable = permit.board != nullptr;
  const bool first = threadIdx.x == 0;
  const bool revoked =
      revocable && __syncthreads_or(first && !enter_block(permit, blockIdx.x)) != 0;
  if (!revoked) work();
  if (!revocable) return;
  __syncthreads();
  if (first) leave_block(permit, blockIdx.x);
}

/// Launches a kernel through this binary's CUDA runtime. Each binary can have a runtime of its own,
/// which knows only that binary's kernels.
template <class Arguments>
cudaError_t launch(void (*kernel)(launch_permit, Arguments), launch_grid grid,
                   const Arguments& arguments, launch_permit permit, cudaStream_t stream) {
  std::array<void*, 2> both{&permit, const_cast<Arguments*>(&arguments)};
  return cudaLaunchKernel(reinterpret_cast<const void*>(kernel), grid.blocks, grid.threads,
                          both.data(), 0, stream);
}

/// The conversion kernels that this binary has instantiated. Static initialisers fill the list, so
/// it is complete before `main`.
inline std::vector<const void*>& instantiated_kernels() {
  static auto* const kernels = new std::vector<const void*>;
  return *kernels;
}

CUFERRY_DETAIL_END
