// Change cudaMemcpy to cuferry::memcpy, and drop the direction.

#include <cuferry/cuferry.hpp>

#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <stdexcept>
#include <vector>

int main() try {
  std::vector<int> host(5000UL * 5000);
  std::iota(host.begin(), host.end(), 0);
  const std::size_t bytes = host.size() * sizeof(int);
  void* device = nullptr;
  if (cudaMalloc(&device, bytes) != cudaSuccess) throw std::runtime_error("cudaMalloc failed");

  std::vector<int> back(host.size());
  cuferry::memcpy(device, host.data(), bytes);
  cuferry::memcpy(back.data(), device, bytes);

  cudaFree(device);
  std::puts(back == host ? "The array came back whole." : "The array came back wrong.");
  return back == host ? EXIT_SUCCESS : EXIT_FAILURE;
} catch (const std::exception& failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return EXIT_FAILURE;
}
