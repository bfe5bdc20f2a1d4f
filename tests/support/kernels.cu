#include "kernels.hpp"

#include <cuferry/cuferry.cuh>

#include <cuda/std/chrono>

#include "buffers.hpp"

namespace support {
namespace {

__global__ void do_nothing() {}

__global__ void spin(long long microseconds) {
  using clock = cuda::std::chrono::system_clock;
  const auto end = clock::now() + cuda::std::chrono::microseconds(microseconds);
  while (clock::now() < end) __nanosleep(200);
}

}  // namespace

void launch_empty_kernel(cudaStream_t where) {
  do_nothing<<<1, 1, 0, where>>>();
  cuda_try(cudaGetLastError());
}

void launch_delay(cudaStream_t where, std::chrono::microseconds time) {
  spin<<<1, 1, 0, where>>>(time.count());
  cuda_try(cudaGetLastError());
}

void launch_on_every_sm(cudaStream_t where, std::chrono::microseconds time) {
  constexpr int threads = 512;
  int blocks_per_sm = 0;
  int sms = 0;
  cuda_try(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks_per_sm, spin, threads, 0));
  cuda_try(cudaDeviceGetAttribute(&sms, cudaDevAttrMultiProcessorCount, 0));
  spin<<<static_cast<unsigned>(blocks_per_sm * sms), threads, 0, where>>>(time.count());
  cuda_try(cudaGetLastError());
}

}  // namespace support
