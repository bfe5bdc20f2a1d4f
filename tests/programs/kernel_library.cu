// Built twice, as two shared libraries that each have a static CUDA runtime.

#include <cuferry/cuferry.cuh>

#include <cuda/std/span>

#include <array>

/// Whether this library's kernels take bytes to floats at `device` and back.
// NOLINTNEXTLINE(misc-use-internal-linkage, readability-identifier-naming)
bool ROUND_TRIP(float* device) {
  const std::array<char, 3> bytes{1, 2, 3};
  std::array<float, 3> back{};
  cuferry::convert(bytes, cuda::std::span<float>(device, 3));
  cuferry::memcpy(back.data(), device, sizeof back, cuferry::policy().via(cuferry::route::kernel));
  return back == std::array<float, 3>{1, 2, 3};
}
