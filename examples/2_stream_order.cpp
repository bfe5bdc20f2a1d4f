// Copies of ordinary memory take their place in a stream like kernels, and the caller goes on.

#include <cuferry/cuferry.hpp>

#include <cuda/std/span>

#include <cstdio>
#include <cstdlib>
#include <stdexcept>
#include <vector>

int main() try {
  const std::vector<float> input(1'000'000, 1.0F);
  std::vector<float> output(input.size());
  cudaStream_t stream = nullptr;
  void* memory = nullptr;
  if (cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking) != cudaSuccess ||
      cudaMalloc(&memory, input.size() * sizeof(float)) != cudaSuccess) {
    throw std::runtime_error("found no stream or device memory");
  }
  const cuda::std::span<float> device(static_cast<float*>(memory), input.size());

  // Handles are declared after their buffers, because destroying one waits for its copy.
  const cuferry::transfer upload = cuferry::copy_async(input, device, stream);
  cudaMemsetAsync(device.data(), 0, device.size_bytes() / 2, stream);  // Or a kernel.
  cuferry::transfer download = cuferry::copy_async(device, output, stream);
  // The caller is free here.
  download.wait();

  cudaFree(memory);
  cudaStreamDestroy(stream);
  std::printf("The output runs from %g to %g.\n", output.front(), output.back());
  return output.front() == 0 && output.back() == 1 ? EXIT_SUCCESS : EXIT_FAILURE;
} catch (const std::exception& failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return EXIT_FAILURE;
}
