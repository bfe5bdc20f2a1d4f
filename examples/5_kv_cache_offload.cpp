// Moves the scattered blocks of a paused request out of a KV cache and back, with one call each
// way.

#include <cuferry/cuferry.hpp>

#include <cuda/std/span>

#include <algorithm>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <stdexcept>
#include <vector>

constexpr std::size_t layers = 8;
constexpr std::size_t blocks_per_layer = 256;
constexpr std::size_t block_bytes = 4096;

int main() try {
  void* memory = nullptr;
  if (cudaMalloc(&memory, layers * blocks_per_layer * block_bytes) != cudaSuccess) {
    throw std::runtime_error("found no device memory");
  }
  const cuda::std::span cache(static_cast<char*>(memory), layers * blocks_per_layer * block_bytes);
  const auto block = [&](std::size_t layer, std::size_t number) {
    return &cache[(layer * blocks_per_layer + number) * block_bytes];
  };
  std::vector<char> contents(cache.size());
  for (std::size_t i = 0; i < contents.size(); ++i) {
    contents[i] = static_cast<char>(i / block_bytes % 101);
  }
  cuferry::copy(contents, cache);

  // The request's block table, and the free blocks that it gets when it resumes.
  const std::vector<std::size_t> before{201, 7, 98, 33, 150, 64};
  const std::vector<std::size_t> after{12, 240, 5, 77, 180, 129};
  std::vector<char> parked(layers * before.size() * block_bytes);
  std::vector<cuferry::segment> out;
  std::vector<cuferry::segment> in;
  for (std::size_t layer = 0; layer < layers; ++layer) {
    for (std::size_t i = 0; i < before.size(); ++i) {
      char* const place = &parked[out.size() * block_bytes];
      out.push_back({place, block(layer, before[i]), block_bytes});
      in.push_back({block(layer, after[i]), place, block_bytes});
    }
  }
  // Later work on the stream may reuse the blocks. The direction is optional, and saves look-ups.
  cudaStream_t stream = cudaStreamPerThread;
  const cuferry::transfer offload =
      cuferry::memcpy_batch_async(out, stream, cudaMemcpyDeviceToHost);
  cuferry::memcpy_batch(in, stream);

  const auto now = cuferry::to_host(cache);
  const bool intact = std::equal(in.begin(), in.end(), out.begin(), [&](auto to, auto from) {
    return now[static_cast<std::size_t>(static_cast<char*>(to.dst) - cache.data())] ==
           contents[static_cast<std::size_t>(static_cast<const char*>(from.src) - cache.data())];
  });
  cudaFree(memory);
  std::printf("%zu blocks went out and came back %s.\n", out.size(), intact ? "intact" : "changed");
  return intact ? EXIT_SUCCESS : EXIT_FAILURE;
} catch (const std::exception& failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return EXIT_FAILURE;
}
