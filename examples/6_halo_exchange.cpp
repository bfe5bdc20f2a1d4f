// Exchanges the halo of a periodic 3D grid through host buffers, as one would for MPI. Each face is
// a strided view, and needs no packing kernel.

#include <cuferry/cuferry.hpp>

#include <cuda/std/array>
#include <cuda/std/mdspan>

#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <stdexcept>
#include <utility>
#include <vector>

namespace {

namespace md = cuda::std;

constexpr std::size_t edge = 66;  // With a ghost cell at each end.
using plane = md::extents<std::size_t, edge, edge>;

/// The plane at `index` along `axis`.
md::mdspan<double, plane, md::layout_stride> face(double* grid, std::size_t axis,
                                                  std::size_t index) {
  constexpr md::array<std::size_t, 3> strides{edge * edge, edge, 1};
  const md::array along{strides[(axis + 1) % 3], strides[(axis + 2) % 3]};
  return {grid + index * strides[axis], {plane(), along}};
}

}  // namespace

int main() try {
  std::vector<double> host(edge * edge * edge);
  std::iota(host.begin(), host.end(), 0.0);
  void* memory = nullptr;
  if (cudaMalloc(&memory, host.size() * sizeof(double)) != cudaSuccess) {
    throw std::runtime_error("found no device memory");
  }
  auto* const grid = static_cast<double*>(memory);
  cuferry::memcpy(grid, host.data(), host.size() * sizeof(double));

  std::vector<double> buffer(edge * edge);
  const md::mdspan<double, plane> message(buffer.data());
  for (std::size_t axis = 0; axis < 3; ++axis) {
    for (const auto& [inner, ghost] :
         {std::pair<std::size_t, std::size_t>{1, edge - 1}, {edge - 2, 0}}) {
      cuferry::copy(face(grid, axis, inner), message);
      // A send and a receive would go here.
      cuferry::copy(message, face(grid, axis, ghost));
    }
  }

  double corner = 0;
  cuferry::memcpy(&corner, grid, sizeof corner);
  cudaFree(memory);
  const double opposite = host[(edge - 2) * (edge * edge + edge + 1)];
  std::printf("The first ghost corner holds %g, and the last inner one %g.\n", corner, opposite);
  return corner == opposite ? EXIT_SUCCESS : EXIT_FAILURE;
} catch (const std::exception& failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return EXIT_FAILURE;
}
