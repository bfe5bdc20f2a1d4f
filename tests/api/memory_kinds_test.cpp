// Every call, on every kind of memory.

#include <fcntl.h>
#include <sys/mman.h>

#include "testing.hpp"

TEST_CASE("every call moves every kind of host memory to and from device and managed memory") {
  const buffer host(GENERATE(memory::pageable, memory::pinned, memory::registered), 640_KiB);
  const buffer device(GENERATE(memory::device, memory::managed), host.size());
  const stream own;
  const routed way(GENERATE(routing::automatic, routing::dma), own);
  check_every_call(host.data(), device.data(), host.size(), way.how);
}

TEST_CASE("every call moves a range that is registered in any pattern of parts") {
  // Where each part starts and ends. Some edges lie within a page.
  using edges = std::vector<std::size_t>;
  const auto parts = GENERATE(edges{0, 100}, edges{4_KiB + 8, 640_KiB}, edges{300_KiB, 301_KiB},
                              edges{0, 64_KiB, 600_KiB, 640_KiB}, edges{0, 1000, 1000, 640_KiB});
  CAPTURE(parts);
  const buffer host(memory::pageable, 640_KiB);
  const buffer device(memory::device, host.size());
  for (std::size_t i = 0; i < parts.size(); i += 2) {
    cuda_try(cudaHostRegister(host.data() + parts[i], parts[i + 1] - parts[i], 0));
  }
  check_every_call(host.data(), device.data(), host.size(), {});
  for (std::size_t i = 0; i < parts.size(); i += 2) {
    cuda_try(cudaHostUnregister(host.data() + parts[i]));
  }
}

TEST_CASE("every call moves memory from cudaMallocAsync") {
  const buffer host(GENERATE(memory::pageable, memory::pinned), 640_KiB);
  const stream own;
  void* device = nullptr;
  cuda_try(cudaMallocAsync(&device, host.size(), own.get()));
  check_every_call(host.data(), static_cast<std::byte*>(device), host.size(), own);
  cuda_try(cudaFreeAsync(device, own.get()));
}

TEST_CASE("every call moves a file's mapping, and uploads it when it is read-only") {
  constexpr std::size_t bytes = 640_KiB;
  const scratch_directory directory;
  put_file(directory / "mapped", pattern(0, bytes));
  const opened file(directory / "mapped", O_RDWR);
  void* const mapped = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                              GENERATE(MAP_SHARED, MAP_PRIVATE), file.get(), 0);
  REQUIRE(mapped != MAP_FAILED);
  auto* const host = static_cast<std::byte*>(mapped);
  const buffer device(memory::device, bytes);
  check_every_call(host, device.data(), bytes, {});

  fill_pattern(host, bytes, 1);
  REQUIRE(::mprotect(host, bytes, PROT_READ) == 0);
  for (const public_call& call : every_call()) {
    CAPTURE(call.name);
    put_pattern(device.data(), bytes, 2);
    call.start(device.data(), host, bytes, {}).wait();
    CHECK(holds_pattern(contents(device), 1));
  }
  ::munmap(host, bytes);
}
