#pragma once

// What the manual's code samples take for granted.

#include <cuferry/cuferry.cuh>

#include <thrust/host_vector.h>
#include <thrust/mr/allocator.h>
#include <cuda/std/mdspan>
#include <cuda/std/span>

#include <cstddef>
#include <cstdio>
#include <memory_resource>
#include <vector>

extern cudaStream_t stream, other_stream;
extern std::size_t bytes, size, count;
extern int rows, columns;
extern std::vector<float> host, host_buffer;
extern std::vector<unsigned char> pixels;
extern float *device, *device_loss, *snapshot, *weights, loss;
extern cuda::std::span<float> device_floats;
extern cuda::std::mdspan<float, cuda::std::dextents<int, 1>, cuda::std::layout_stride> device_face;
extern cuda::std::mdspan<float, cuda::std::dextents<int, 2>> embeddings;
extern cuda::std::span<int> picked;
extern std::vector<cuferry::segment> blocks;
extern std::vector<cuferry::file_entry> entries;

void train_step(cudaStream_t);
