#pragma once

#include <cuferry/detail/kernels/copy_logic.hpp>
#include <cuferry/detail/kernels/table.hpp>

#include <cuda_runtime.h>

#include <cstddef>

CUFERRY_NAMESPACE_BEGIN
namespace detail {

template <bool Shifted>
CUFERRY_PER_BINARY __global__ void __launch_bounds__(max_block_threads)
    copy_kernel(kernel_copy copy) {
  copy_as_thread<Shifted>(copy, std::size_t{blockIdx.x} * blockDim.x + threadIdx.x);
}

/// Asking about a kernel loads it. Left to its first launch, that would wait for the whole device.
CUFERRY_PER_BINARY inline cudaError_t load_kernels() {
  cudaFuncAttributes ignored{};
  const cudaError_t status = cudaFuncGetAttributes(&ignored, copy_kernel<false>);
  return status != cudaSuccess ? status : cudaFuncGetAttributes(&ignored, copy_kernel<true>);
}

CUFERRY_PER_BINARY inline cudaError_t launch_copy(const kernel_copy& copy, cudaStream_t stream) {
  kernel_copy argument = copy;
  void* arguments = &argument;
  return cudaLaunchKernel(copy.shift != 0 ? copy_kernel<true> : copy_kernel<false>, copy.blocks,
                          copy.threads, &arguments, 0, stream);
}

CUFERRY_PER_BINARY inline constexpr kernel_table device_kernels{load_kernels, launch_copy};

}  // namespace detail
CUFERRY_NAMESPACE_END
