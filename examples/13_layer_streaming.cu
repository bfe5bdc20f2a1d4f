// Runs a model on a GPU that has room for only two of its layers. Each layer is fetched from the
// host while the one before it computes, first from pinned memory and then from compressed buffers.

#include <cuferry/cuferry.cuh>

#include <cuda_bf16.h>
#include <thrust/device_vector.h>

#include <array>
#include <chrono>
#include <cmath>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <stdexcept>
#include <vector>

namespace {

using weight = __nv_bfloat16;

constexpr std::size_t layer_count = 16;
constexpr unsigned width = 6144;
constexpr std::size_t layer_size = std::size_t{width} * width;

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

/// Each block is one warp, and computes one output.
__global__ void apply_layer(const weight* weights, const float* in, float* out) {
  const weight* const row = weights + std::size_t{blockIdx.x} * width;
  float sum = 0;
  for (unsigned i = threadIdx.x; i < width; i += 32) sum += __bfloat162float(row[i]) * in[i];
  for (unsigned step = 16; step > 0; step /= 2) sum += __shfl_down_sync(~0U, sum, step);
  if (threadIdx.x == 0) out[blockIdx.x] = tanhf(sum);
}

/// Room on the GPU for one layer, and the stream that fetches and applies the layers that use it.
struct slot {
  thrust::device_vector<weight> weights = thrust::device_vector<weight>(layer_size);
  thrust::device_vector<float> output = thrust::device_vector<float>(width);
  cudaStream_t stream = nullptr;
  cudaEvent_t applied = nullptr;
};

/// The same code serves both kinds of layer. Returns the model's output.
template <class Layer>
std::vector<float> run(const char* name, const std::vector<Layer>& layers,
                       std::array<slot, 2>& slots) {
  const std::vector<float> input(width, 1);
  cuferry::copy(input, slots[1].output);
  const auto start = std::chrono::steady_clock::now();
  for (std::size_t i = 0; i < layers.size(); ++i) {
    slot& own = slots[i % 2];
    const slot& other = slots[1 - i % 2];
    cuferry::copy_async(layers[i], own.weights, own.stream).detach();
    check(cudaStreamWaitEvent(own.stream, other.applied));
    apply_layer<<<width, 32, 0, own.stream>>>(own.weights.data().get(), other.output.data().get(),
                                              own.output.data().get());
    check(cudaGetLastError());
    check(cudaEventRecord(own.applied, own.stream));
  }
  const slot& last = slots[(layers.size() - 1) % 2];
  std::vector<float> output(width);
  cuferry::copy(last.output, output, last.stream);
  const std::chrono::duration<double, std::milli> taken = std::chrono::steady_clock::now() - start;
  std::printf("%-10s %6.1f ms\n", name, taken.count());
  return output;
}

}  // namespace

int main() try {
  cuferry::default_engine().prepare();
  std::array<slot, 2> slots;
  for (slot& each : slots) {
    check(cudaStreamCreate(&each.stream));
    check(cudaEventCreateWithFlags(&each.applied, cudaEventDisableTiming));
  }

  // Each layer is another stretch of the same random weights.
  std::minstd_rand random(std::random_device{}());
  std::normal_distribution<float> normal(0, 0.02F);
  std::vector<weight> values(layer_size + layer_count);
  for (weight& value : values) value = __float2bfloat16(normal(random));

  std::vector<cuferry::pinned_vector<weight>> pinned;
  std::vector<cuferry::compressed_buffer<weight>> compressed(layer_count);
  for (std::size_t i = 0; i < layer_count; ++i) {
    pinned.emplace_back(values.data() + i, values.data() + i + layer_size);
    cuferry::copy(pinned[i], slots[0].weights);
    cuferry::copy(slots[0].weights, compressed[i]);
  }
  std::printf("A layer of %zu bytes is stored in %zu.\n", layer_size * sizeof(weight),
              compressed[0].stored_bytes());

  bool same = true;
  for (int pass = 0; pass < 3; ++pass) {
    const std::vector<float> expected = run("pinned", pinned, slots);
    same = run("compressed", compressed, slots) == expected && same;
  }
  std::puts(same ? "The outputs are the same." : "The outputs differ.");
  return same ? EXIT_SUCCESS : EXIT_FAILURE;
} catch (const std::exception& failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return EXIT_FAILURE;
}
