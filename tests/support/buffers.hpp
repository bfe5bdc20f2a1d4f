#pragma once

// Memory of every kind, got and checked without cuferry.

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

namespace support {

/// Throws unless `status` is success.
void cuda_try(cudaError_t status);

bool has_gpu();

/// Says that there is no GPU. Returns CTest's code for a skip, unless CUFERRY_REQUIRE_GPU is set.
int exit_code_without_gpu();

enum class memory {
  pageable,  ///< A new mapping, which is untouched until it is written.
  pinned,
  registered,
  device,
  managed,
};

/// A range of `std::byte`.
class buffer {
 public:
  buffer(memory kind, std::size_t bytes);

  [[nodiscard]] std::byte* data() const { return data_.get(); }
  [[nodiscard]] std::size_t size() const { return size_; }

 private:
  std::unique_ptr<std::byte, std::function<void(std::byte*)>> data_;
  std::size_t size_;
};

/// Device memory that holds pattern `key`.
buffer device_pattern(std::uint64_t key, std::size_t bytes);

/// Writes pattern `key` to memory of any kind, and waits until it is there.
void put_pattern(void* data, std::size_t bytes, std::uint64_t key);

/// The bytes in memory of any kind. It waits for no stream but a private one.
std::vector<std::byte> contents(const void* data, std::size_t bytes);

inline std::vector<std::byte> contents(const buffer& range) {
  return contents(range.data(), range.size());
}

/// A range that starts `offset` bytes past a page boundary, with a guard on each side.
class guarded_buffer {
 public:
  guarded_buffer(memory kind, std::size_t bytes, std::size_t offset = 0);

  [[nodiscard]] std::byte* data() const { return whole_.data() + before_; }
  [[nodiscard]] std::size_t size() const { return size_; }

  /// Whether the range holds pattern `key`, and the guards are as they were.
  [[nodiscard]] bool holds(std::uint64_t key) const;

 private:
  std::size_t before_;
  std::size_t size_;
  buffer whole_;
};

/// This process's resident memory, shared pages included.
std::size_t resident_bytes();

/// How far the resident memory rose above what it was at the start.
std::size_t peak_growth_during(const std::function<void()>& action);

/// What the system could give without swapping.
std::size_t available_bytes();

/// Whether one registration covers the range.
bool is_pinned(const void* data, std::size_t bytes);

/// Whether it is device or managed memory.
bool is_on_device(const void* data);

/// Loads the kernels into the current device's default engine, without pinning its memory.
void load_default_kernels();

}  // namespace support
