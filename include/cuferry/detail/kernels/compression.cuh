#pragma once

// The kernels of compression_logic.hpp, and their launches.

#include <cuferry/detail/kernels/compression_logic.hpp>
#include <cuferry/detail/kernels/launch.cuh>

#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>

CUFERRY_DETAIL_BEGIN

/// Does what `tiles::loop_lanes` does, with a thread of a whole warp for each lane.
struct warp_lanes {
  static constexpr unsigned all = 0xFFFFFFFF;

  template <class T>
  struct values {
    __device__ T& operator[](unsigned) { return own; }
    T own;
  };

  static __device__ unsigned lane() { return threadIdx.x % tiles::row_size; }

  template <class Step>
  static __device__ void each(const Step& step) {
    step(lane());
  }

  template <class Test>
  static __device__ std::uint32_t ballot(const Test& test) {
    return __ballot_sync(all, test(lane()));
  }

  template <class Value>
  static __device__ unsigned sum(const Value& value) {
    unsigned total = value(lane());
    for (int step = 16; step > 0; step /= 2) total += __shfl_xor_sync(all, total, step);
    return total;
  }

  template <class Value>
  static __device__ unsigned max(const Value& value) {
    unsigned most = value(lane());
    for (int step = 16; step > 0; step /= 2) most = umax(most, __shfl_xor_sync(all, most, step));
    return most;
  }

  static __device__ void sync() { __syncwarp(); }

  static __device__ std::uint32_t fetch_add(std::uint32_t& counter, std::uint32_t amount) {
    return atomicAdd(&counter, amount);
  }
};

// These are templates so that they can be defined in a header, since a kernel can't be inline.

template <class Lanes = warp_lanes>
CUFERRY_PER_BINARY __global__ void __launch_bounds__(tiles::block_threads)
    encode_kernel(launch_permit permit, const CUFERRY_GRID_CONSTANT kernel_encode work) {
  // NOLINTNEXTLINE(modernize-avoid-c-arrays)
  __shared__ tiles::encoder_workspace spaces[tiles::warps_per_block];
  run_if_permitted(permit, [&] {
    encode_as_warp<Lanes>(work, thread_index() / tiles::row_size,
                          spaces[threadIdx.x / tiles::row_size]);
  });
}

// Left to itself, the compiler spills registers to fit a fourth block on an SM.
template <class Lanes = warp_lanes>
CUFERRY_PER_BINARY __global__ void __launch_bounds__(tiles::block_threads, 3)
    decode_kernel(launch_permit permit, const CUFERRY_GRID_CONSTANT kernel_decode work) {
  // NOLINTNEXTLINE(modernize-avoid-c-arrays)
  __shared__ tiles::word spaces[tiles::warps_per_block][tiles::tile_bytes / tiles::word_bytes];
  run_if_permitted(permit, [&] {
    decode_as_warp<Lanes>(work, thread_index() / tiles::row_size,
                          reinterpret_cast<std::byte*>(spaces[threadIdx.x / tiles::row_size]));
  });
}

template <class Excess = kernel_excess>
CUFERRY_PER_BINARY __global__ void __launch_bounds__(max_reshaping_threads)
    excess_kernel(launch_permit permit, const CUFERRY_GRID_CONSTANT Excess work) {
  run_if_permitted(permit, [&] { move_excess_as_thread(work, thread_index()); });
}

inline cudaError_t launch_encode(const kernel_encode& work, launch_permit permit,
                                 cudaStream_t stream) {
  return launch(encode_kernel<>, work.grid, work, permit, stream);
}

inline cudaError_t launch_decode(const kernel_decode& work, launch_permit permit,
                                 cudaStream_t stream) {
  return launch(decode_kernel<>, work.grid, work, permit, stream);
}

inline cudaError_t launch_excess(const kernel_excess& work, launch_permit permit,
                                 cudaStream_t stream) {
  return launch(excess_kernel<>, work.grid, work, permit, stream);
}

CUFERRY_DETAIL_END
