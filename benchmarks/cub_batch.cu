#include "cub_batch.hpp"

#include <cub/device/device_memcpy.cuh>

#include "support/buffers.hpp"
#include "support/pattern.hpp"

namespace bench {

using namespace support;

void cub_batch(void* const* dsts, const void* const* srcs, const std::size_t* sizes,
               std::size_t count, cudaStream_t stream) {
  static const auto* const scratch = new buffer(memory::device, 16_MiB);
  std::size_t bytes = scratch->size();
  cuda_try(cub::DeviceMemcpy::Batched(scratch->data(), bytes, const_cast<void* const*>(srcs), dsts,
                                      sizes, static_cast<unsigned>(count), stream));
}

}  // namespace bench
