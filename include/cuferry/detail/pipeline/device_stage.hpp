#pragma once

#include <cuferry/core/copy_terms.hpp>
#include <cuferry/detail/cuda/pinned_region.hpp>
#include <cuferry/detail/cuda/stream.hpp>
#include <cuferry/detail/kernels/table.hpp>
#include <cuferry/detail/plan/tuning.hpp>

#include <cstddef>

CUFERRY_NAMESPACE_BEGIN
namespace detail {

/// Enqueues moves between pinned and device memory: by kernel if it has `kernels`, else by DMA.
struct device_stage {
  direction way;
  CUstream stream;
  const kernel_table* kernels;

  void operator()(byte_copy part) const {
    if (kernels == nullptr) {
      enqueue_copy(part.dst, part.src, part.bytes, stream);
      return;
    }
    // NOLINTBEGIN(performance-no-int-to-ptr)
    if (way == direction::upload) {
      part.src = reinterpret_cast<const std::byte*>(device_alias(part.src));
    } else {
      part.dst = reinterpret_cast<std::byte*>(device_alias(part.dst));
    }
    // NOLINTEND(performance-no-int-to-ptr)
    const kernel_copy layout = lay_out_kernel_copy(part, way, tuning::max_kernel_blocks);
    const cudaError_t status = keeping_last_error([&] { return kernels->copy(layout, stream); });
    if (status != cudaSuccess) throw cuda_error(status, "launching a copy kernel");
  }
};

}  // namespace detail
CUFERRY_NAMESPACE_END
