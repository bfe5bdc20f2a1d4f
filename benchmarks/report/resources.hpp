#pragma once

// The memory and streams that the cases use. They come straight from CUDA and Linux, so that the
// raw copies owe nothing to cuferry.

#include <cuda_runtime_api.h>

#include <cstddef>
#include <memory>
#include <string_view>

namespace report {

/// @throws std::runtime_error with `problem` and CUDA's reason, unless `status` is success.
void require(cudaError_t status, std::string_view problem);

/// Frees its memory in the way that suits where the memory came from.
using allocation = std::shared_ptr<std::byte>;

allocation device_memory(std::size_t bytes);
allocation pinned_memory(std::size_t bytes);

/// A new mapping, which has no pages until it is written.
allocation untouched_memory(std::size_t bytes);

using stream = std::shared_ptr<CUstream_st>;

/// A stream that doesn't wait for the legacy one.
stream new_stream();

}  // namespace report
