// Each of two shared libraries must launch its own kernels through its own runtime.

#include <cstdlib>

#include "support/buffers.hpp"

bool first_kernel_library(float* device);
bool second_kernel_library(float* device);

int main() {  // NOLINT(bugprone-exception-escape)
  if (!support::has_gpu()) return support::exit_code_without_gpu();
  const support::buffer device(support::memory::device, 3 * sizeof(float));
  auto* const floats = reinterpret_cast<float*>(device.data());
  return first_kernel_library(floats) && second_kernel_library(floats) ? EXIT_SUCCESS
                                                                       : EXIT_FAILURE;
}
