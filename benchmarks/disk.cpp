#include "disk.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <future>
#include <vector>

#include "copies.hpp"
#include "support/files.hpp"
#include "support/pattern.hpp"

namespace bench {
namespace {

using namespace support;

/// Calls `call(buffer, size, offset)` for each block, and checks that it did them whole.
template <class Call>
void in_parallel(std::size_t bytes, const Call& call) {
  constexpr std::size_t block = 4_MiB;
  std::atomic<std::size_t> next{0};
  std::vector<std::future<void>> threads(8);
  for (auto& thread : threads) {
    thread = std::async(std::launch::async, [&, memory = cold_host(memory::pageable, block)] {
      for (auto at = next.fetch_add(block); at < bytes; at = next.fetch_add(block)) {
        const std::size_t size = std::min(block, bytes - at);
        check_bytes(call(memory, size, static_cast<off_t>(at)) == static_cast<ssize_t>(size));
      }
    });
  }
  for (auto& thread : threads) thread.get();
}

}  // namespace

double plain_save(const std::filesystem::path& file, const buffer& device) {
  const buffer fresh(memory::pageable, device.size());
  return seconds_of([&] {
    cuda_try(cudaMemcpy(fresh.data(), device.data(), device.size(), cudaMemcpyDeviceToHost));
    const opened out(file, O_WRONLY | O_CREAT | O_EXCL);
    for (std::size_t at = 0; at < fresh.size();) {
      const ssize_t written = ::write(out.get(), fresh.data() + at, fresh.size() - at);
      check_bytes(written > 0);
      at += static_cast<std::size_t>(written);
    }
    check_bytes(::fsync(out.get()) == 0);
  });
}

double plain_load(const std::filesystem::path& file, const buffer& device) {
  void* mapped = nullptr;
  const double seconds = seconds_of([&] {
    mapped = ::mmap(nullptr, device.size(), PROT_READ, MAP_SHARED, opened(file, O_RDONLY).get(), 0);
    cuda_try(cudaMemcpy(device.data(), mapped, device.size(), cudaMemcpyHostToDevice));
    cuda_try(cudaStreamSynchronize(nullptr));
  });
  ::munmap(mapped, device.size());
  return seconds;
}

double direct_write(const std::filesystem::path& file, std::size_t bytes) {
  return seconds_of([&] {
    const opened out(file, O_WRONLY | O_CREAT | O_EXCL | O_DIRECT);
    ::fallocate(out.get(), 0, 0, static_cast<off_t>(bytes));
    in_parallel(bytes, [&](auto... arguments) { return ::pwrite(out.get(), arguments...); });
    check_bytes(::fsync(out.get()) == 0);
  });
}

double direct_read(const std::filesystem::path& file, std::size_t bytes) {
  return seconds_of([&] {
    const opened in(file, O_RDONLY | O_DIRECT);
    in_parallel(bytes, [&](auto... arguments) { return ::pread(in.get(), arguments...); });
  });
}

void warm(const std::filesystem::path& file) {
  const opened in(file, O_RDONLY);
  in_parallel(std::filesystem::file_size(file),
              [&](auto... arguments) { return ::pread(in.get(), arguments...); });
}

}  // namespace bench
