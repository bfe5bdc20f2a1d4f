#pragma once

#include <cuferry/detail/kernels/convert_logic.hpp>
#include <cuferry/detail/kernels/launch.cuh>

#include <cuda_runtime.h>

CUFERRY_DETAIL_BEGIN

template <class To, class From>
CUFERRY_PER_BINARY __global__ void __launch_bounds__(max_reshaping_threads)
    convert_kernel(launch_permit permit, const CUFERRY_GRID_CONSTANT kernel_conversion work) {
  run_if_permitted(permit, [&] { convert_as_thread<To, From>(work, thread_index()); });
}

/// Initialising this variable lists the pair's kernel, so that engines load it with the others.
template <class To, class From>
inline const bool conversion_listed =
    (instantiated_kernels().push_back(reinterpret_cast<const void*>(convert_kernel<To, From>)),
     true);

template <class To, class From>
cudaError_t launch_conversion(const kernel_conversion& work, launch_permit permit,
                              cudaStream_t stream) {
  static_cast<void>(conversion_listed<To, From>);
  return launch(convert_kernel<To, From>, work.grid, work, permit, stream);
}

CUFERRY_DETAIL_END
