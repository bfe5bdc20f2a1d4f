// A program's global names must not clash with those of the implementation.
// NOLINTBEGIN(misc-use-internal-linkage)
struct context {};
struct dimension {};
struct process {};
enum class direction {};
// NOLINTEND(misc-use-internal-linkage)

#include <cuferry/cuferry.hpp>

#include <array>
#include <vector>

#if STANDARD >= 20
#include <span>
using std::span;
#else
#include <cuda/std/span>
using cuda::std::span;
#endif

#include "no_gpu.hpp"

int main() {  // NOLINT(bugprone-exception-escape)
  return expect_no_gpu([] {
    const std::array from{1, 2};
    std::vector to{0, 0};
    cuferry::copy_async(span<const int>(from.data(), 2), span<int>(to.data(), 2), {}).wait();
  });
}
