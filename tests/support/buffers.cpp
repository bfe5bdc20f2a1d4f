#include "buffers.hpp"

#include <cuferry/detail/cuda/pointer.hpp>
#include <cuferry/memcpy.hpp>

#include <sys/mman.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <stdexcept>
#include <string>

#include "pattern.hpp"
#include "streams.hpp"

namespace support {
namespace {

constexpr std::size_t guard_bytes = 4_KiB;
constexpr std::uint64_t guard_key = 0xabcde;

void copy_privately(void* dst, const void* src, std::size_t bytes) {
  const stream own;
  cuda_try(cudaMemcpyAsync(dst, src, bytes, cudaMemcpyDefault, own.get()));
  cuda_try(cudaStreamSynchronize(own.get()));
}

std::size_t read_kib(const char* path, const std::string& field) {
  std::ifstream file(path);
  std::string word;
  std::size_t kib = 0;
  while (file >> word && word != field) {
  }
  if (!(file >> kib)) throw std::runtime_error(field + " is missing from " + path);
  return kib * 1_KiB;
}

}  // namespace

void cuda_try(cudaError_t status) {
  if (status == cudaSuccess) return;
  throw std::runtime_error("CUDA error " + std::to_string(status) + ": " +
                           cudaGetErrorString(status));
}

bool has_gpu() {
  int count = 0;
  return cudaGetDeviceCount(&count) == cudaSuccess && count > 0;
}

int exit_code_without_gpu() {
  std::puts("No usable CUDA device was found.");
  const char* const value = std::getenv("CUFERRY_REQUIRE_GPU");  // NOLINT(concurrency-mt-unsafe)
  const std::string required = value != nullptr ? value : "";
  return required.empty() || required == "0" ? 4 : EXIT_FAILURE;
}

buffer::buffer(memory kind, std::size_t bytes) : size_(bytes) {
  void* data = nullptr;
  std::function<void(std::byte*)> release = cudaFree;
  if (kind == memory::device) {
    cuda_try(cudaMalloc(&data, bytes));
  } else if (kind == memory::managed) {
    cuda_try(cudaMallocManaged(&data, bytes, cudaMemAttachGlobal));
  } else if (kind == memory::pinned) {
    cuda_try(cudaMallocHost(&data, bytes));
    release = cudaFreeHost;
  } else {
    data = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (data == MAP_FAILED) throw std::bad_alloc();
    if (kind == memory::registered) cuda_try(cudaHostRegister(data, bytes, 0));
    release = [kind, bytes](std::byte* pages) {
      if (kind == memory::registered) cudaHostUnregister(pages);
      ::munmap(pages, bytes);
    };
  }
  data_ = {static_cast<std::byte*>(data), release};
}

buffer device_pattern(std::uint64_t key, std::size_t bytes) {
  buffer device(memory::device, bytes);
  put_pattern(device.data(), bytes, key);
  return device;
}

void put_pattern(void* data, std::size_t bytes, std::uint64_t key) {
  if (bytes != 0) copy_privately(data, pattern(key, bytes).data(), bytes);
}

std::vector<std::byte> contents(const void* data, std::size_t bytes) {
  std::vector<std::byte> host(bytes);
  if (bytes != 0) copy_privately(host.data(), data, bytes);
  return host;
}

guarded_buffer::guarded_buffer(memory kind, std::size_t bytes, std::size_t offset)
    : before_(guard_bytes + offset), size_(bytes), whole_(kind, before_ + bytes + guard_bytes) {
  put_pattern(whole_.data(), before_, guard_key);
  put_pattern(data() + size_, guard_bytes, guard_key);
}

bool guarded_buffer::holds(std::uint64_t key) const {
  const auto seen = contents(whole_);
  return holds_pattern(seen.data(), before_, guard_key) &&
         holds_pattern(seen.data() + before_, size_, key) &&
         holds_pattern(seen.data() + before_ + size_, guard_bytes, guard_key);
}

std::size_t resident_bytes() { return read_kib("/proc/self/smaps_rollup", "Rss:"); }

std::size_t peak_growth_during(const std::function<void()>& action) {
  constexpr int reset_peak = 5;
  std::ofstream("/proc/self/clear_refs") << reset_peak;
  const std::size_t before = read_kib("/proc/self/status", "VmRSS:");
  action();
  return std::max(before, read_kib("/proc/self/status", "VmHWM:")) - before;
}

std::size_t available_bytes() { return read_kib("/proc/meminfo", "MemAvailable:"); }

bool is_pinned(const void* data, std::size_t bytes) {
  return cuferry::detail::inspect(data, bytes).kind == cuferry::detail::memory_kind::pinned;
}

bool is_on_device(const void* data) {
  const auto kind = cuferry::detail::inspect(data, 1).kind;
  return kind == cuferry::detail::memory_kind::device ||
         kind == cuferry::detail::memory_kind::managed;
}

void load_default_kernels() {
  const buffer device(memory::device, 1);
  const buffer host(memory::pinned, 1);
  cuferry::memcpy_async(device.data(), host.data(), 1,
                        cuferry::policy().via(cuferry::route::kernel))
      .wait();
}

}  // namespace support
