// Moves the scattered blocks of a paused request out of a KV cache and back, with one call each
// way.

#include <cuferry/cuferry.hpp>

#include <cuda/std/mdspan>
#include <cuda/std/span>

#include <algorithm>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <stdexcept>
#include <vector>

constexpr std::size_t blocks = 256;
constexpr std::size_t block_bytes = 32768;

int main() try {
  void* memory = nullptr;
  if (cudaMalloc(&memory, blocks * block_bytes) != cudaSuccess) {
    throw std::runtime_error("found no device memory");
  }
  const cuda::std::span all(static_cast<char*>(memory), blocks * block_bytes);
  std::vector<char> contents(all.size());
  for (std::size_t i = 0; i < contents.size(); ++i) {
    contents[i] = static_cast<char>(i / block_bytes % 101);
  }
  cuferry::copy(contents, all);

  // The request's block table, and the free blocks that it gets when it resumes.
  const std::vector<std::size_t> before{201, 7, 98, 33, 150, 64};
  const std::vector<std::size_t> after{12, 240, 5, 77, 180, 129};
  const cuda::std::mdspan cache(all.data(), blocks, block_bytes);
  std::vector<char> parked(before.size() * block_bytes);

  // Later work on the stream may reuse the blocks.
  cudaStream_t stream = cudaStreamPerThread;
  const cuferry::transfer offload =
      cuferry::copy_async(cuferry::rows(cache, before), parked, stream);
  cuferry::copy(parked, cuferry::rows(cache, after), stream);

  const auto now = cuferry::to_host(all);
  const bool intact = std::equal(
      after.begin(), after.end(), before.begin(),
      [&](auto to, auto from) { return now[to * block_bytes] == contents[from * block_bytes]; });
  cudaFree(memory);
  std::printf("%zu blocks went out and came back %s.\n", before.size(),
              intact ? "intact" : "changed");
  return intact ? EXIT_SUCCESS : EXIT_FAILURE;
} catch (const std::exception& failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return EXIT_FAILURE;
}
