#pragma once

// The kernels of the table, and their launches.

#include <cuferry/detail/kernels/compression.cuh>
#include <cuferry/detail/kernels/launch.cuh>
#include <cuferry/detail/kernels/table.hpp>

#include <cuda_runtime.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

CUFERRY_DETAIL_BEGIN

template <bool Shifted>
CUFERRY_PER_BINARY __global__ void __launch_bounds__(max_block_threads)
    copy_kernel(launch_permit permit, kernel_copy copy) {
  run_if_permitted(permit, [&] { copy_as_thread<Shifted>(copy, thread_index()); });
}

inline cudaError_t launch_copy(const kernel_copy& copy, launch_permit permit, cudaStream_t stream) {
  return launch(copy.shift != 0 ? copy_kernel<true> : copy_kernel<false>, copy.grid, copy, permit,
                stream);
}

/// A list of pieces travels in its kernel's arguments. So it needs no memory that must outlive the
/// call, and a graph keeps its own copy.
template <std::size_t Bytes>
struct piece_arguments {
  static constexpr std::size_t capacity = (Bytes - sizeof(launch_permit) - 8) / sizeof(byte_copy);

  unsigned count;
  direction way;
  byte_copy pieces[capacity];  // NOLINT(modernize-avoid-c-arrays)
};

template <std::size_t Bytes>
CUFERRY_PER_BINARY __global__ void __launch_bounds__(max_reshaping_threads)
    pieces_kernel(launch_permit permit, const CUFERRY_GRID_CONSTANT piece_arguments<Bytes> list) {
  run_if_permitted(permit, [&] {
    copy_pieces_as_thread(list.pieces, list.count, list.way, thread_index(),
                          gridDim.x * blockDim.x);
  });
}

template <std::size_t Bytes>
cudaError_t launch_pieces_in(const kernel_pieces& all, launch_permit permit, cudaStream_t stream) {
  piece_arguments<Bytes> list{};
  list.count = static_cast<unsigned>(all.count);
  list.way = all.way;
  std::copy_n(all.pieces, all.count, list.pieces);
  return launch(pieces_kernel<Bytes>, all.grid, list, permit, stream);
}

inline constexpr std::size_t short_argument_bytes = 4096;
/// CUDA 12 keeps to 4096 bytes, because it also runs on GPUs and drivers that take no more.
inline constexpr std::size_t long_argument_bytes = CUDART_VERSION >= 13000 ? 32764 : 4096;

/// Uses the kernel with short arguments if the list fits, because a launch with long ones costs
/// about three times as much.
inline cudaError_t launch_pieces(const kernel_pieces& all, launch_permit permit,
                                 cudaStream_t stream) {
  return all.count > piece_arguments<short_argument_bytes>::capacity
             ? launch_pieces_in<long_argument_bytes>(all, permit, stream)
             : launch_pieces_in<short_argument_bytes>(all, permit, stream);
}

// This is a template so that it can be defined in a header, since a kernel can't be inline.
template <class Rows = kernel_rows>
CUFERRY_PER_BINARY __global__ void __launch_bounds__(max_reshaping_threads)
    rows_kernel(launch_permit permit, const CUFERRY_GRID_CONSTANT Rows rows) {
  run_if_permitted(permit, [&] { copy_rows_as_thread(rows, thread_index()); });
}

inline cudaError_t launch_rows(const kernel_rows& rows, launch_permit permit, cudaStream_t stream) {
  return launch(rows_kernel<>, rows.grid, rows, permit, stream);
}

/// Indices from the host travel in the kernel's arguments, as a list of pieces does.
template <std::size_t Bytes>
struct indexed_arguments {
  static constexpr std::size_t capacity =
      (Bytes / 8 * 8 - sizeof(launch_permit) - sizeof(kernel_indexed)) / sizeof(std::uint32_t);

  kernel_indexed copy;
  std::uint32_t listed[capacity];  // NOLINT(modernize-avoid-c-arrays)
};

template <std::size_t Bytes>
CUFERRY_PER_BINARY __global__ void __launch_bounds__(max_reshaping_threads)
    indexed_kernel(launch_permit permit, const CUFERRY_GRID_CONSTANT indexed_arguments<Bytes> all) {
  run_if_permitted(permit, [&] { copy_indexed_as_thread(all.copy, all.listed, thread_index()); });
}

template <std::size_t Bytes>
cudaError_t launch_indexed_in(const kernel_indexed& copy, launch_permit permit,
                              cudaStream_t stream) {
  indexed_arguments<Bytes> all{copy, {}};
  copy.copy_listed(all.listed);
  return launch(indexed_kernel<Bytes>, copy.grid, all, permit, stream);
}

inline cudaError_t launch_indexed(const kernel_indexed& copy, launch_permit permit,
                                  cudaStream_t stream) {
  return copy.positions() * copy.listed_sides() > indexed_arguments<short_argument_bytes>::capacity
             ? launch_indexed_in<long_argument_bytes>(copy, permit, stream)
             : launch_indexed_in<short_argument_bytes>(copy, permit, stream);
}

/// Loads all kernels by asking for their attributes. Otherwise each would be loaded at its first
/// launch, which would then wait for the whole device.
inline cudaError_t load_kernels() {
  std::vector<const void*> kernels = instantiated_kernels();
  kernels.insert(kernels.end(),
                 {reinterpret_cast<const void*>(copy_kernel<false>),
                  reinterpret_cast<const void*>(copy_kernel<true>),
                  reinterpret_cast<const void*>(pieces_kernel<short_argument_bytes>),
                  reinterpret_cast<const void*>(pieces_kernel<long_argument_bytes>),
                  reinterpret_cast<const void*>(rows_kernel<>),
                  reinterpret_cast<const void*>(indexed_kernel<short_argument_bytes>),
                  reinterpret_cast<const void*>(indexed_kernel<long_argument_bytes>),
                  reinterpret_cast<const void*>(encode_kernel<>),
                  reinterpret_cast<const void*>(decode_kernel<>),
                  reinterpret_cast<const void*>(excess_kernel<>)});
  for (const void* kernel : kernels) {
    cudaFuncAttributes ignored{};
    const cudaError_t status = cudaFuncGetAttributes(&ignored, kernel);
    if (status != cudaSuccess) return status;
  }
  return cudaSuccess;
}

inline constexpr kernel_table device_kernels{load_kernels,
                                             launch_copy,
                                             launch_pieces,
                                             launch_rows,
                                             launch_indexed,
                                             launch_encode,
                                             launch_decode,
                                             launch_excess,
                                             piece_arguments<long_argument_bytes>::capacity,
                                             indexed_arguments<long_argument_bytes>::capacity};

CUFERRY_DETAIL_END
