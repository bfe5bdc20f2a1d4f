// An engine of your own sets the budget for memory and threads, and pays for them up front.

#include <cuferry/cuferry.hpp>

#include <cuda/std/span>

#include <cstdio>
#include <cstdlib>
#include <stdexcept>

int main() try {
  cuferry::config settings;
  settings.staging_bytes = 32 << 20;
  settings.workers = 2;
  const cuferry::engine engine(settings);
  engine.prepare();

  constexpr std::size_t bytes = 100 << 20;
  void* memory = nullptr;
  if (cudaMalloc(&memory, bytes) != cudaSuccess) throw std::runtime_error("cudaMalloc failed");
  cudaMemsetAsync(memory, 'x', bytes, nullptr);
  const cuda::std::span<const char> device(static_cast<const char*>(memory), bytes);

  const cuferry::host_array<char> host = cuferry::to_host(device, cuferry::policy().with(engine));

  cudaFree(memory);
  std::printf("%zu MiB came through %zu MiB of pinned memory.\n", host.size() >> 20,
              engine.stats().pinned_bytes >> 20);
  return host[bytes - 1] == 'x' ? EXIT_SUCCESS : EXIT_FAILURE;
} catch (const std::exception& failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return EXIT_FAILURE;
}
