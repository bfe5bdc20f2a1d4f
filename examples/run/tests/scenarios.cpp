// Usage: scenarios NAME [ARGUMENT]

#include <dlfcn.h>
#include <malloc.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <functional>
#include <future>
#include <map>
#include <thread>

#include "scenario.hpp"

// cuda.h declares these only for a translation unit that uses the per-thread stream.
extern "C" CUresult download_per_thread(void*, CUdeviceptr, size_t) __asm__("cuMemcpyDtoH_v2_ptds");

namespace scenario {
namespace {

void round_trip(const buffer& device, std::uint64_t key, CUstream on = nullptr) {
  bytes host = pattern(key, device.size());
  require(cuMemcpyHtoDAsync(address(device.data()), host.data(), host.size(), on), "the upload");
  std::fill(host.begin(), host.end(), std::byte{});
  require(cuMemcpyDtoHAsync(host.data(), address(device.data()), host.size(), on), "the download");
  require(holds_pattern(host, key), "the bytes have come back");
}

int count_workers() {
  int count = 0;
  for (const auto& thread : std::filesystem::directory_iterator("/proc/self/task")) {
    std::string name;
    std::ifstream(thread.path() / "comm") >> name;
    count += name == "cuferry" ? 1 : 0;
  }
  return count;
}

/// Only a real runtime goes through the driver's library. The model's does not.
void through_runtime(const std::string&) {
  const buffer device(memory::device, 8_MiB);
  for (cudaStream_t on : {cudaStreamLegacy, cudaStreamPerThread}) {
    bytes host = pattern(1, device.size());
    cuda_try(cudaMemcpyAsync(device.data(), host.data(), host.size(), cudaMemcpyHostToDevice, on));
    fill_pattern(host, 2);
    cuda_try(cudaMemcpy(host.data(), device.data(), host.size(), cudaMemcpyDefault));
    require(holds_pattern(host, 1), "the bytes have come back");
  }
}

void workers(const std::string&) {
  round_trip(buffer(memory::device, 16_MiB), 1);
  std::this_thread::sleep_for(100ms);  // A thread gives itself its name.
  std::printf("%d\n", count_workers());
}

/// Each upload is one that the driver takes without waiting, whatever is held.
void held_uploads(const std::string&) {
  const device_bytes device(2_MiB);
  const stream idle;
  const stream busy;
  const stream blocking(cudaStreamDefault);
  std::uint64_t key = 0;
  for (const auto& [held, used] :
       {std::pair{busy.get(), idle.get()}, std::pair{busy.get(), busy.get()},
        std::pair{cudaStreamLegacy, blocking.get()}, std::pair{blocking.get(), cudaStreamLegacy},
        std::pair{cudaStreamLegacy, cudaStreamPerThread}}) {
    bytes host = pattern(++key, 2_MiB);
    hold shut(held, 5s);
    require(cuMemcpyHtoDAsync(address(device.data()), host.data(), host.size(), used), "uploading");
    require(shut.holding(), "upload " + std::to_string(key) + " has returned without waiting");
    fill_pattern(host, 0);
    shut.release();
    cuda_try(cudaDeviceSynchronize());
    require(holds_pattern(device.get(), key), "the upload has sent the bytes of its call");
  }
}

void order(const std::string&) {
  const device_bytes device(8_MiB);
  const stream blocking(cudaStreamDefault);
  bytes host = pattern(1, 8_MiB);
  const auto is_all = [](const bytes& values, int value) {
    return values == bytes(values.size(), static_cast<std::byte>(value));
  };
  {
    const hold shut(blocking.get(), 100ms);
    cuda_try(cudaMemsetAsync(device.data(), 7, host.size(), blocking.get()));
    require(cuMemcpyDtoH(host.data(), address(device.data()), host.size()), "downloading");
    require(is_all(host, 7), "a download on the legacy stream follows a blocking stream");
  }
  {
    const hold shut(blocking.get(), 5s);
    require(download_per_thread(host.data(), address(device.data()), host.size()), "downloading");
    require(shut.holding(), "a download on the per-thread stream does not follow one");
  }
  const hold shut(blocking.get(), 100ms);
  cuda_try(cudaMemsetAsync(device.data(), 8, host.size(), blocking.get()));
  require(cuMemcpyHtoDAsync(address(device.data()), host.data(), host.size(), blocking.get()),
          "uploading");
  cuda_try(cudaDeviceSynchronize());
  require(is_all(device.get(), 7), "an upload lands after earlier work");
}

void left_alone(const std::string&) {
  const buffer device(memory::device, 4_MiB);
  const buffer other(memory::device, device.size());
  const buffer pinned(memory::pinned, device.size());
  const stream own;
  fill_pattern(pinned, 1);
  bytes host(1000);
  require(cuMemcpyHtoDAsync(address(device.data()), pinned.data(), pinned.size(), own.get()), "up");
  cuda_try(cudaStreamSynchronize(own.get()));
  require(cuMemcpyDtoD(address(other.data()), address(device.data()), other.size()), "across");
  require(cuMemcpyDtoH(host.data(), address(other.data()), host.size()), "down");
  require(holds_pattern(host, 1), "the bytes have come back");
}

/// Prints the driver's codes for bad calls.
void errors(const std::string&) {
  const buffer device(memory::device, 4_MiB);
  bytes host = pattern(1, 64_MiB);
  const CUdeviceptr far = address(device.data());
  CUDA_MEMCPY2D narrow_pitch{};
  narrow_pitch.srcMemoryType = CU_MEMORYTYPE_HOST;
  narrow_pitch.srcHost = host.data();
  narrow_pitch.dstMemoryType = CU_MEMORYTYPE_DEVICE;
  narrow_pitch.dstDevice = far;
  narrow_pitch.srcPitch = narrow_pitch.WidthInBytes = narrow_pitch.Height = 1024;
  narrow_pitch.dstPitch = 512;
  const auto without_context = [&] { return cuMemcpyHtoD(far, host.data(), 4_MiB); };
  for (const CUresult status :
       {cuMemcpyHtoD(far, host.data(), host.size()), cuMemcpyDtoH(host.data(), far + 1, 4_MiB),
        cuMemcpyHtoD(0, host.data(), 4_MiB), cuMemcpyDtoH(nullptr, far, 4_MiB),
        cuMemcpy2D(&narrow_pitch), cuMemcpy2D(nullptr),
        std::async(std::launch::async, without_context).get()}) {
    require(status != CUDA_SUCCESS, "each call has failed");
    std::printf("%d\n", status);
  }
  require(holds_pattern(host, 1), "nothing has been written");
  round_trip(device, 2);
}

void graphs(const std::string&) {
  const device_bytes device(4_MiB);
  const buffer other(memory::device, 4_MiB);
  const stream captured;
  const stream beside;
  const bytes host = pattern(1, 4_MiB);
  const graph upload(captured.get(), [&] {
    require(cuMemcpyHtoDAsync(address(device.data()), host.data(), host.size(), captured.get()),
            "capturing an upload");
    round_trip(other, 2, beside.get());
  });
  require(!holds_pattern(device.get(), 1), "capturing has copied nothing");
  upload.replay();
  cuda_try(cudaStreamSynchronize(captured.get()));
  require(holds_pattern(device.get(), 1), "the graph has the upload");
}

void frees(const std::string&) {
  std::atomic<int> running{3};
  const auto copy = [&](std::size_t size) {
    return std::async(std::launch::async, [&running, size] {
      const std::shared_ptr<void> ends(nullptr, [&](void*) { --running; });
      const buffer device(memory::device, size);
      const stream own;
      for (std::uint64_t key = 0; key < 20; ++key) round_trip(device, key, own.get());
    });
  };
  std::array copies{copy(1_MiB), copy(5_MiB), copy(20_MiB)};
  for (; running > 0; std::this_thread::sleep_for(1ms)) {
    const buffer device(memory::device, 64_KiB);
    const buffer pinned(memory::pinned, 64_KiB);
  }
  for (auto& each : copies) each.get();
}

void resets(const std::string&) {
  for (std::uint64_t key = 0; key < 3; ++key) {
    round_trip(buffer(memory::device, 8_MiB), key);
    void* device = nullptr;
    const bytes host(1_MiB);
    cuda_try(cudaMalloc(&device, host.size()));
    require(cuMemcpyHtoDAsync(address(device), host.data(), host.size(), nullptr), "uploading");
    cuda_try(cudaDeviceReset());
  }
}

/// A thread that copies until the process ends, or until CUDA has gone.
void start_copying_for_good() {
  auto* const device = new buffer(memory::device, 16_MiB);
  round_trip(*device, 1);
  std::thread([device] {
    cuda_try(cudaSetDevice(0));
    bytes host(device->size());
    while (cuMemcpyDtoH(host.data(), address(device->data()), host.size()) == CUDA_SUCCESS) {
      if (!holds_pattern(host, 1)) std::abort();
    }
  }).detach();
  std::this_thread::sleep_for(50ms);
}

void forks(const std::string&) {
  start_copying_for_good();
  const buffer device(memory::device, 8_MiB);
  for (std::uint64_t key = 0; key < 10; ++key) {
    const pid_t child = ::fork();
    if (child == 0) std::exit(EXIT_SUCCESS);  // NOLINT(concurrency-mt-unsafe)
    int status = -1;
    ::waitpid(child, &status, 0);
    require(status == 0, "the child has ended well");
    round_trip(device, key);
  }
}

/// Only a real driver refuses a forked child.
void copy_in_child(const std::string&) {
  const buffer device(memory::device, 8_MiB);
  round_trip(device, 1);
  bytes host(device.size());
  const pid_t child = ::fork();
  if (child == 0) ::_exit(cuMemcpyDtoH(host.data(), address(device.data()), host.size()));
  int status = -1;
  ::waitpid(child, &status, 0);
  std::printf("%d\n", status);
}

/// The library copies in its constructor, where the loader holds its lock.
void load_library(const std::string& path) {
  cuda_try(cudaSetDevice(0));
  require(::dlopen(path.c_str(), RTLD_NOW) != nullptr, "the library has loaded");
  std::this_thread::sleep_for(500ms);
  round_trip(buffer(memory::device, 4_MiB), 1);
}

void copy_and_load_library(const std::string& path) {
  const buffer device(memory::device, 4_MiB);
  bytes host(device.size());
  require(cuMemcpyDtoH(host.data(), address(device.data()), host.size()), "downloading");
  load_library(path);
}

/// Its threads make their first copies at once, and its last copy comes from an exit handler.
void first_and_last(const std::string&) {
  static const auto* const device = new buffer(memory::device, 4_MiB);
  static const auto download = [] {
    cuda_try(cudaSetDevice(0));
    bytes host(device->size());
    require(cuMemcpyDtoH(host.data(), address(device->data()), host.size()), "downloading");
  };
  std::atexit(download);
  std::array<std::future<void>, 8> threads;
  for (auto& each : threads) each = std::async(std::launch::async, download);
  for (auto& each : threads) each.get();
}

long huge_kib() {
  std::ifstream totals("/proc/self/smaps_rollup");
  long kib = 0;
  for (std::string word; totals >> word;) {
    if (word == "AnonHugePages:") totals >> kib;
  }
  return kib;
}

/// A program's own mapping must stay in one piece, and a block of malloc's must grow as ever. That
/// block is `from` the "heap" or a "mapping". This prints the KiB of huge pages that its download
/// adds.
void remaps(const std::string& from) {
  const device_bytes device(64_MiB);
  device.put(pattern(1, 64_MiB));
  auto* own = static_cast<std::byte*>(
      ::mmap(nullptr, 65_MiB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  require(cuMemcpyDtoH(own + 64, address(device.data()), 64_MiB), "downloading");
  own = static_cast<std::byte*>(::mremap(own, 65_MiB, 200_MiB, MREMAP_MAYMOVE));
  require(own != MAP_FAILED && holds_pattern(own + 64, 64_MiB, 1), "the mapping has grown");

  if (from == "heap") ::mallopt(M_MMAP_MAX, 0);  // NOLINT(concurrency-mt-unsafe)
  const long huge_before = huge_kib();
  std::unique_ptr<void, void (*)(void*)> block(std::aligned_alloc(64, 64_MiB), std::free);
  require(cuMemcpyDtoH(block.get(), address(device.data()), 64_MiB), "downloading");
  std::printf("%ld\n", huge_kib() - huge_before);

  auto* const grown = static_cast<std::byte*>(std::realloc(block.release(), 1_GiB));
  block.reset(grown);
  require(holds_pattern(grown, 64_MiB, 1), "the block has grown");
  const std::size_t before = resident_bytes();
  for (std::size_t at = 64_MiB; at < 1_GiB; at += 2_MiB) grown[at] = std::byte{1};
  require(resident_bytes() < before + 64_MiB, "what it has grown by has small pages");
}

}  // namespace
}  // namespace scenario

int main(int argc, char** argv) try {
  using namespace scenario;
  if (!has_gpu()) return exit_code_without_gpu();
  const std::map<std::string, std::function<void(const std::string&)>> all{
      {"copy_and_load_library", copy_and_load_library},
      {"copy_in_child", copy_in_child},
      {"errors", errors},
      {"every_call", every_call},
      {"exit", [](const std::string&) { start_copying_for_good(); }},
      {"first_and_last", first_and_last},
      {"forks", forks},
      {"frees", frees},
      {"graphs", graphs},
      {"held_uploads", held_uploads},
      {"left_alone", left_alone},
      {"load_library", load_library},
      {"order", order},
      {"remaps", remaps},
      {"resets", resets},
      {"through_runtime", through_runtime},
      {"workers", workers}};
  all.at(argc > 1 ? argv[1] : "")(argc > 2 ? argv[2] : "");
  return EXIT_SUCCESS;
} catch (const std::exception& failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return EXIT_FAILURE;
}
