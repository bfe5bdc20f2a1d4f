#pragma once

// A scenario is a program that knows nothing of cuferry, and checks what CUDA promises it. Each
// must pass both with and without cuferry-run, and print the same.

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <stdexcept>
#include <string>
#include <vector>

#include "support/buffers.hpp"
#include "support/pattern.hpp"
#include "support/streams.hpp"

namespace scenario {

using namespace support;
using bytes = std::vector<std::byte>;

inline void require(bool holds, const std::string& what) {
  if (!holds) throw std::runtime_error("it is not true that " + what);
}

inline void require(CUresult status, const std::string& what) {
  if (status != CUDA_SUCCESS) throw std::runtime_error(what + " gave " + std::to_string(status));
}

inline CUdeviceptr address(const void* data) { return reinterpret_cast<std::uintptr_t>(data); }

/// Device memory that is filled and read through pinned memory, which cuferry-run leaves alone.
class device_bytes {
 public:
  explicit device_bytes(std::size_t size)
      : device_(memory::device, size), pinned_(memory::pinned, size) {}

  [[nodiscard]] std::byte* data() const { return device_.data(); }

  void put(const bytes& values) const {
    std::memcpy(pinned_.data(), values.data(), values.size());
    copy(device_, pinned_);
  }

  [[nodiscard]] bytes get() const {
    copy(pinned_, device_);
    return {pinned_.data(), pinned_.data() + pinned_.size()};
  }

 private:
  void copy(const buffer& dst, const buffer& src) const {
    cuda_try(cudaMemcpyAsync(dst.data(), src.data(), src.size(), cudaMemcpyDefault, own_.get()));
    cuda_try(cudaStreamSynchronize(own_.get()));
  }

  buffer device_;
  buffer pinned_;
  stream own_;
};

/// Makes every copy call in both directions, and prints how many. `way` is how it finds the calls.
void every_call(const std::string& way);

}  // namespace scenario
