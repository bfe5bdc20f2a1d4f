// Uses the installed package. It runs with every GPU hidden, so it checks that error too.

#include <cuferry/cuferry.hpp>

#include <cuda/std/span>

#include <cstdio>
#include <cstdlib>
#include <cstring>

int main() {  // NOLINT(bugprone-exception-escape)
  const int from = 1;
  int to = 0;
  try {
    cuferry::copy(cuda::std::span<const int>(&from, 1), cuda::std::span<int>(&to, 1));
  } catch (const cuferry::error& failure) {
    std::puts(failure.what());
    const bool says_so = std::strstr(failure.what(), "no usable CUDA driver or device") != nullptr;
    if (says_so && failure.code().category() == cuferry::cuda_category()) return EXIT_SUCCESS;
  }
  return EXIT_FAILURE;
}
