#pragma once

#include <cuferry/detail/kernels/copy_logic.hpp>

#include <cuda_runtime_api.h>

#include <atomic>

CUFERRY_NAMESPACE_BEGIN
namespace detail {

/// How code that a host compiler built reaches the kernels. Both calls use the current context.
struct kernel_table {
  cudaError_t (*load)();
  cudaError_t (*copy)(const kernel_copy&, cudaStream_t);
};

/// This binary's kernels. Null unless one of its translation units includes `cuferry.cuh`.
CUFERRY_PER_BINARY inline std::atomic<const kernel_table*>& registered_kernels() {
  static std::atomic<const kernel_table*> table{nullptr};
  return table;
}

}  // namespace detail
CUFERRY_NAMESPACE_END
