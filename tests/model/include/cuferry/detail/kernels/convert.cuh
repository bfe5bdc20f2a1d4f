#pragma once

// Takes the place of the header of this name, so that a host compiler builds `convert` on the
// model.

#include <cuferry/detail/kernels/convert_logic.hpp>
#include <cuferry/detail/kernels/permit.hpp>

#include <cuda_runtime_api.h>

#include <cstddef>

namespace model {

using conversion_thread = void (*)(const cuferry::detail::kernel_conversion&, std::size_t);

cudaError_t launch_conversion(const cuferry::detail::kernel_conversion& given, std::size_t dst_size,
                              std::size_t src_size, conversion_thread run,
                              cuferry::detail::launch_permit permit, cudaStream_t stream);

}  // namespace model

namespace cuferry::detail {

template <class To, class From>
cudaError_t launch_conversion(const kernel_conversion& work, launch_permit permit,
                              cudaStream_t stream) {
  return model::launch_conversion(work, sizeof(bits_t<To>), sizeof(bits_t<From>),
                                  convert_as_thread<To, From>, permit, stream);
}

}  // namespace cuferry::detail
