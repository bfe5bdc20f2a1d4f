// Looks up embeddings in a table that stays on the host, by indices that are on the device.

#include <cuferry/cuferry.cuh>

#include <thrust/device_vector.h>
#include <cuda/std/mdspan>

#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <vector>

int main() try {
  constexpr std::size_t entries = 1'000'000;
  constexpr std::size_t features = 64;
  constexpr std::size_t batch = 50'000;
  cuferry::default_engine().prepare();  // With the kernels, the indices stay on the device.

  cuferry::pinned_vector<float> values(entries * features);
  for (std::size_t i = 0; i < entries; ++i) values[i * features] = static_cast<float>(i);
  const cuda::std::mdspan table(values.data(), entries, features);

  std::vector<int> wanted(batch);
  for (std::size_t i = 0; i < batch; ++i) wanted[i] = static_cast<int>(i * 7919 % entries);
  const thrust::device_vector<int> indices = cuferry::to_device(wanted);

  thrust::device_vector<float> found(batch * features);
  cuferry::copy(cuferry::rows(table, indices), found);

  const float last = found[(batch - 1) * features];
  std::printf("The last row is number %d, and starts with %g.\n", wanted.back(), last);
  return static_cast<int>(last) == wanted.back() ? EXIT_SUCCESS : EXIT_FAILURE;
} catch (const std::exception& failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return EXIT_FAILURE;
}
