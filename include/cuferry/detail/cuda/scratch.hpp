#pragma once

// Device memory and streams of our own.

#include <cuferry/detail/common/arithmetic.hpp>
#include <cuferry/detail/cuda/context.hpp>

#include <cstddef>
#include <memory>

CUFERRY_DETAIL_BEGIN

struct free_scratch {
  context owner;
  void operator()(std::byte* memory) const {
    clean_up_in(owner, [memory] { driver().device_free(address_of(memory)); });
  }
};

struct destroy_stream {
  context owner;
  void operator()(CUstream stream) const {
    clean_up_in(owner, [stream] { driver().stream_destroy(stream); });
  }
};

/// Owns device memory. Freeing that memory waits for the device.
using device_scratch = std::unique_ptr<std::byte, free_scratch>;
using private_stream = std::unique_ptr<CUstream_st, destroy_stream>;

/// Allocates device memory in `owner`. Returns null if the device is full.
inline device_scratch allocate_scratch(const context& owner, std::size_t bytes) {
  const context_scope scope(owner);
  CUdeviceptr memory = 0;
  const CUresult status = driver().device_allocate(&memory, bytes);
  if (status == CUDA_ERROR_OUT_OF_MEMORY) return nullptr;
  check(status, "allocating device memory");
  return {pointer_to(memory), {owner}};
}

/// Creates a non-blocking stream with the highest priority, so that its short kernels get the next
/// SM that comes free.
inline private_stream create_private_stream(const context& owner) {
  constexpr int highest_priority = -100;  // The driver clamps it to the device's range.
  const context_scope scope(owner);
  CUstream stream = nullptr;
  check(driver().stream_create(&stream, CU_STREAM_NON_BLOCKING, highest_priority),
        "creating a stream");
  return {stream, {owner}};
}

CUFERRY_DETAIL_END
