#pragma once

#include <cuferry/core/copy_terms.hpp>
#include <cuferry/detail/cuda/dma.hpp>
#include <cuferry/detail/cuda/pinned_region.hpp>
#include <cuferry/detail/kernels/table.hpp>
#include <cuferry/detail/plan/tuning.hpp>

#include <cstddef>

CUFERRY_NAMESPACE_BEGIN
namespace detail {

/// How pinned and device memory are moved: by kernel if there are `kernels`, else by DMA.
struct device_stage {
  direction way;
  CUstream stream;
  const kernel_table* kernels;

  /// Enqueues a plain copy across the link.
  void operator()(byte_copy part) const {
    if (kernels == nullptr) {
      enqueue_copy(part, stream);
      return;
    }
    if (way == direction::upload) {
      part.src = device_alias(part.src);
    } else {
      part.dst = device_alias(part.dst);
    }
    launch(kernels->copy, lay_out_kernel_copy(part, way, tuning::max_kernel_blocks));
  }

  /// Enqueues the move between device memory and as many bytes of a slot.
  void operator()(const std::byte* device, std::byte* slot, std::size_t bytes) const {
    (*this)(way == direction::upload ? byte_copy{const_cast<std::byte*>(device), slot, bytes}
                                     : byte_copy{slot, device, bytes});
  }

  template <class Arguments>
  void launch(launcher<Arguments> kernel, const Arguments& arguments) const {
    const cudaError_t status = keeping_last_error([&] { return kernel(arguments, stream); });
    if (status != cudaSuccess) fail(status, "launching a copy kernel");
  }
};

}  // namespace detail
CUFERRY_NAMESPACE_END
