#include "resources.hpp"

#include <sys/mman.h>

#include <cerrno>
#include <stdexcept>
#include <string>
#include <system_error>

namespace report {

void require(cudaError_t status, std::string_view problem) {
  if (status == cudaSuccess) return;
  throw std::runtime_error(std::string(problem) + ": " + cudaGetErrorString(status));
}

allocation device_memory(std::size_t bytes) {
  void* data = nullptr;
  require(cudaMalloc(&data, bytes), "can't allocate device memory");
  return {static_cast<std::byte*>(data), cudaFree};
}

allocation pinned_memory(std::size_t bytes) {
  void* data = nullptr;
  require(cudaMallocHost(&data, bytes), "pinning was refused");
  return {static_cast<std::byte*>(data), cudaFreeHost};
}

allocation untouched_memory(std::size_t bytes) {
  void* const pages =
      ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED)
    throw std::system_error(errno, std::generic_category(), "can't map host memory");
  return {static_cast<std::byte*>(pages), [bytes](std::byte* start) { ::munmap(start, bytes); }};
}

stream new_stream() {
  cudaStream_t handle = nullptr;
  require(cudaStreamCreateWithFlags(&handle, cudaStreamNonBlocking), "can't make a stream");
  return {handle, cudaStreamDestroy};
}

}  // namespace report
