#include <cuferry/cuferry.cuh>

#include <array>

#if STANDARD >= 20
#include <span>
#endif

#include "no_gpu.hpp"

namespace {

struct point {
  float x;
};

}  // namespace

int main() {  // NOLINT(bugprone-exception-escape)
  return expect_no_gpu([] {
    const auto points = cuferry::to_host(cuferry::to_device(std::array<point, 2>{}));
    const std::array<short, 2> numbers{};
    thrust::device_vector<float> device(points.size());
    cuferry::transfer later;
    later = cuferry::convert_async(numbers, device, {});
#if STANDARD >= 20
    cuferry::convert(std::span(numbers), device);
#endif
  });
}
