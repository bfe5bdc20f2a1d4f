#pragma once

#include <cuferry/detail/kernels/compression_logic.hpp>
#include <cuferry/detail/kernels/copy_logic.hpp>
#include <cuferry/detail/kernels/indexed_logic.hpp>
#include <cuferry/detail/kernels/permit.hpp>
#include <cuferry/detail/kernels/pieces_logic.hpp>
#include <cuferry/detail/kernels/rows_logic.hpp>

#include <cuda_runtime_api.h>

#include <atomic>
#include <cstddef>

CUFERRY_DETAIL_BEGIN

/// Enqueues exactly one kernel.
template <class Arguments>
using launcher = cudaError_t (*)(const Arguments&, launch_permit, cudaStream_t);

/// How code that a host compiler built reaches the kernels. Every call uses the current context.
struct kernel_table {
  cudaError_t (*load)();
  launcher<kernel_copy> copy;
  launcher<kernel_pieces> pieces;
  launcher<kernel_rows> rows;
  launcher<kernel_indexed> indexed;
  launcher<kernel_encode> encode;
  launcher<kernel_decode> decode;
  launcher<kernel_excess> excess;
  // As many as one kernel's arguments hold.
  std::size_t max_pieces;
  std::size_t max_listed_indices;
};

/// This binary's kernels. Null unless one of its translation units includes `cuferry.cuh`.
inline std::atomic<const kernel_table*>& registered_kernels() {
  static std::atomic<const kernel_table*> table{nullptr};
  return table;
}

CUFERRY_DETAIL_END
