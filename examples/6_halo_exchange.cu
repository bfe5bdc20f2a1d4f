// Exchanges the halo of a periodic 3D grid through host buffers, as one would for MPI. Each face is
// a strided view, and a plan moves all six at once, so there is no packing kernel to write.

#include <cuferry/cuferry.cuh>

#include <cuda/std/array>
#include <cuda/std/mdspan>

#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <stdexcept>
#include <vector>

namespace {

namespace md = cuda::std;

constexpr std::size_t edge = 66;  // With a ghost cell at each end.
constexpr std::size_t inner = edge - 2;
using plane = md::extents<std::size_t, inner, inner>;

/// The plane at `index` along `axis`, without its rim of ghost cells.
md::mdspan<double, plane, md::layout_stride> face(double* grid, std::size_t axis,
                                                  std::size_t index) {
  constexpr md::array<std::size_t, 3> strides{edge * edge, edge, 1};
  const md::array along{strides[axis == 0 ? 1 : 0], strides[axis == 2 ? 1 : 2]};
  return {grid + index * strides[axis] + along[0] + along[1], {plane(), along}};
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

  // With the kernels loaded, each plan is one launch. Pinned messages need no staging.
  cuferry::default_engine().prepare();
  cuferry::pinned_vector<double> messages(6 * inner * inner);
  cuferry::plan pack;
  cuferry::plan unpack;
  for (std::size_t side = 0; side < 6; ++side) {
    const md::mdspan<double, plane> message(&messages[side * inner * inner]);
    const bool is_low = side % 2 == 0;
    pack.add(face(grid, side / 2, is_low ? 1 : inner), message);
    unpack.add(message, face(grid, side / 2, is_low ? inner + 1 : 0));
  }

  for (int step = 0; step < 3; ++step) {
    pack.run();
    // The sends and receives would go here.
    unpack.run();
  }

  constexpr std::size_t first_line = edge * edge + edge;
  double ghost = 0;
  cuferry::memcpy(&ghost, grid + first_line, sizeof ghost);
  cudaFree(memory);
  const double opposite = host[first_line + inner];
  std::printf("A line's first ghost cell holds %g, and its last inner one %g.\n", ghost, opposite);
  return ghost == opposite ? EXIT_SUCCESS : EXIT_FAILURE;
} catch (const std::exception& failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return EXIT_FAILURE;
}
