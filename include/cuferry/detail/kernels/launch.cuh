#pragma once

#include <cuferry/detail/kernels/launch_shape.hpp>

#include <cuda_runtime.h>

#include <vector>

CUFERRY_NAMESPACE_BEGIN
namespace detail {

inline __device__ unsigned thread_index() { return blockIdx.x * blockDim.x + threadIdx.x; }

template <class Arguments>
cudaError_t launch(void (*kernel)(Arguments), launch_shape shape, const Arguments& arguments,
                   cudaStream_t stream) {
  void* only = const_cast<Arguments*>(&arguments);
  return cudaLaunchKernel(kernel, shape.blocks, shape.threads, &only, 0, stream);
}

/// The kernels that this binary's calls of templates have brought in. It is complete before `main`.
CUFERRY_PER_BINARY inline std::vector<const void*>& instantiated_kernels() {
  static auto* const kernels = new std::vector<const void*>;
  return *kernels;
}

}  // namespace detail
CUFERRY_NAMESPACE_END
