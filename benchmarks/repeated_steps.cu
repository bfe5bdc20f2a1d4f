// A plan of a grid's faces against a packing kernel, and graphs against CUDA's own capture.

#include <cuferry/cuferry.cuh>

#include <cuda/std/array>
#include <cuda/std/mdspan>

#include <cstddef>
#include <optional>
#include <string>

#include "copies.hpp"
#include "support/pattern.hpp"

namespace bench {
namespace {

using namespace support;
namespace md = cuda::std;

/// The distance between the cells of a face: across it, down its lines, and along them.
__host__ __device__ md::array<std::size_t, 3> face_strides(std::size_t edge, std::size_t side) {
  if (side / 2 == 0) return {edge * edge, edge, 1};
  if (side / 2 == 1) return {edge, edge * edge, 1};
  return {1, edge * edge, edge};
}

/// A face's first cell. The faces are the outermost planes without their rims, so no two meet.
__host__ __device__ std::size_t face_start(std::size_t edge, std::size_t side) {
  const auto strides = face_strides(edge, side);
  return side % 2 * (edge - 1) * strides[0] + strides[1] + strides[2];
}

/// One launch packs or unpacks all six faces, with a thread for each cell.
__global__ void naive_faces(bool up, double* grid, double* packed, std::size_t edge) {
  const std::size_t x = blockIdx.x * blockDim.x + threadIdx.x;
  const auto strides = face_strides(edge, blockIdx.z);
  if (x >= edge - 2) return;
  double& cell = grid[face_start(edge, blockIdx.z) + blockIdx.y * strides[1] + x * strides[2]];
  double& value = packed[(blockIdx.z * (edge - 2) + blockIdx.y) * (edge - 2) + x];
  (up ? cell : value) = up ? value : cell;
}

/// The messages are the same memory at each step, as in a program.
void exchange_faces(benchmark::State& state, way towards, memory kind, std::size_t edge) {
  const bool up = towards == way::up;
  const std::size_t inner = edge - 2;
  const buffer messages(kind, 6 * inner * inner * sizeof(double));
  const buffer spare(memory::device, messages.size());
  auto* const grid = reinterpret_cast<double*>(device_memory());
  const stream own;
  cuferry::plan faces;
  for (std::size_t side = 0; side < 6; ++side) {
    const auto strides = face_strides(edge, side);
    const md::dextents<std::size_t, 2> extents(inner, inner);
    const md::mdspan face(grid + face_start(edge, side),
                          md::layout_stride::mapping(extents, md::array{strides[1], strides[2]}));
    const md::mdspan message(reinterpret_cast<double*>(messages.data()) + side * inner * inner,
                             extents);
    up ? faces.add(message, face) : faces.add(face, message);
  }
  const auto by_hand = [&](bool upward) {
    const dim3 blocks(static_cast<unsigned>((inner + 127) / 128), static_cast<unsigned>(inner), 6);
    const auto copy = [&](const buffer& dst, const buffer& src) {
      cuda_try(cudaMemcpyAsync(dst.data(), src.data(), src.size(), cudaMemcpyDefault, own.get()));
    };
    if (upward) copy(spare, messages);
    naive_faces<<<blocks, 128, 0, own.get()>>>(upward, grid,
                                               reinterpret_cast<double*>(spare.data()), edge);
    if (!upward) copy(messages, spare);
    cuda_try(cudaStreamSynchronize(own.get()));
  };
  fill_pattern(messages, 1);
  const auto times = race(state, {[&] { return seconds_of([&] { faces.run(own); }); },
                                  [&] { return seconds_of([&] { by_hand(up); }); }});
  fill_pattern(messages, 2);
  up ? faces.run(own) : by_hand(true);
  fill_pattern(messages, 3);
  up ? by_hand(false) : faces.run(own);
  check_bytes(holds_pattern(messages, 2));

  state.counters["cuferry_us"] = times[0] * 1e6;
  state.counters["rival_us"] = times[1] * 1e6;
  const target goal = kind == memory::pinned ? at_least(0.95, 1.1) : at_least(2.5, 3.5);
  score(state, "times_rival", times[1] / times[0],
        edge == 258 ? std::optional(goal) : std::nullopt);
}

void replay_round_trip(benchmark::State& state, std::size_t bytes) {
  const buffer there(memory::pageable, bytes);
  const buffer back(memory::pageable, bytes);
  const stream own;
  const auto by_cuferry = [&] {
    cuferry::memcpy_async(device_memory(), there.data(), bytes, own).detach();
    cuferry::memcpy_async(back.data(), device_memory(), bytes, own).detach();
  };
  const graph ours(own.get(), by_cuferry);
  const graph cudas(own.get(), [&] {
    cuda_try(cudaMemcpyAsync(device_memory(), there.data(), bytes, cudaMemcpyDefault, own.get()));
    cuda_try(cudaMemcpyAsync(back.data(), device_memory(), bytes, cudaMemcpyDefault, own.get()));
  });
  const auto without_graph = [&] {
    by_cuferry();
    cuda_try(cudaStreamSynchronize(own.get()));
  };
  fill_pattern(there, 1);
  const auto times = race(state, {[&] { return seconds_of([&] { ours.replay(); }); },
                                  [&] { return seconds_of([&] { cudas.replay(); }); },
                                  [&] { return seconds_of(without_graph); }});
  fill_pattern(there, 2);
  ours.replay();
  check_bytes(holds_pattern(back, 2));

  state.counters["cuferry_us"] = times[0] * 1e6;
  state.counters["rival_us"] = times[1] * 1e6;
  state.counters["of_uncaptured"] = times[2] / times[0];
  score(state, "times_rival", times[1] / times[0],
        bytes == 40_MiB ? std::optional(at_least(3, 5)) : std::nullopt);
}

}  // namespace

void add_repeated_step_cases() {
  for (const std::size_t edge : {258U, 67U, 480U}) {
    for (const memory kind : {memory::pinned, memory::pageable}) {
      for (const way towards : {way::up, way::down}) {
        add_case("faces/" + std::to_string(edge) + "/" + name_of(kind) + "/" + name_of(towards),
                 101, [=](auto& state) { exchange_faces(state, towards, kind, edge); });
      }
    }
  }
  for (const std::size_t bytes : {4_KiB, 256_KiB, 1_MiB, 3_MiB, 40_MiB, 300_MiB}) {
    add_case("graph/" + size_name(bytes), bytes > 40_MiB ? 5 : 21,
             [=](auto& state) { replay_round_trip(state, bytes); });
  }
}

}  // namespace bench
