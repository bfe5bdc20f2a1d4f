// The runtime calls that cuferry, its tests and its examples link against.

#include <cuda_runtime_api.h>

#include <cstring>
#include <utility>
#include <vector>

#include "state.hpp"

struct CUgraph_st {
  std::vector<model::action> nodes;
};

struct CUgraphExec_st : CUgraph_st {};

namespace {

using model::call;
using model::kind;
using model::state;

thread_local cudaError_t last_error = cudaSuccess;

int current_device() {
  const CUctx_st* const context = model::this_thread().contexts.back();
  return context != nullptr ? context->device : 0;
}

/// Runs `body` as the runtime would: in a context that starts on need, keeping the last error.
template <class Body>
cudaError_t run(const Body& body) {
  call api;
  CUctx_st& context = api.activate(current_device());
  model::this_thread().contexts.back() = &context;
  const auto status = static_cast<cudaError_t>(body(api, context));
  if (status != cudaSuccess && status != cudaErrorNotReady) last_error = status;
  return status;
}

cudaError_t allocate(void** pointer, kind type, std::size_t bytes) {
  return run([&](call&, CUctx_st& context) {
    *pointer = state().memory.allocate(type, context.device, bytes);
    return CUDA_SUCCESS;
  });
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
extern "C" {

const char* cudaGetErrorString(cudaError_t) { return "an error of the CPU model"; }

cudaError_t cudaPeekAtLastError() { return last_error; }

cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }

cudaError_t cudaGetDeviceCount(int* count) {
  // A weak reference alone would not get the driver's calls linked in from the model's archive.
  void* call = nullptr;
  cuGetProcAddress("cuDeviceGet", &call, CUDA_VERSION, 0, nullptr);
  *count = static_cast<int>(state().contexts.size());
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* device) {
  const call locked;
  *device = current_device();
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  if (device != 0 && device != 1) return last_error = cudaErrorInvalidDevice;
  call api;
  model::this_thread().contexts.back() = &api.activate(device);
  return cudaSuccess;
}

cudaError_t cudaDeviceSynchronize() {
  return run(
      [](call& api, CUctx_st& context) { return api.wait(context, call::ends_of(context)); });
}

cudaError_t cudaDeviceReset() {
  return run([](call&, CUctx_st& context) {
    context.status = CUDA_ERROR_CONTEXT_IS_DESTROYED;
    for (const model::marker& end : call::ends_of(context)) {
      end.wait();
      end.owner->close();
    }
    context.streams.clear();
    context.id = 0;
    state().memory.remove_all_of(context.device);
    state().events.remove_if([&](const CUevent_st& each) { return each.context == &context; });
    return CUDA_SUCCESS;
  });
}

cudaError_t cudaMalloc(void** pointer, std::size_t bytes) {
  return allocate(pointer, kind::device, bytes);
}

cudaError_t cudaMallocAsync(void** pointer, std::size_t bytes, cudaStream_t) {
  return allocate(pointer, kind::device, bytes);
}

cudaError_t cudaMallocManaged(void** pointer, std::size_t bytes, unsigned) {
  return allocate(pointer, kind::managed, bytes);
}

cudaError_t cudaMallocHost(void** pointer, std::size_t bytes) {
  return allocate(pointer, kind::pinned, bytes);
}

cudaError_t cudaHostRegister(void* pointer, std::size_t bytes, unsigned flags) {
  return run([&](call&, CUctx_st& context) {
    return state().memory.add_registration(context.device, pointer, bytes, flags);
  });
}

cudaError_t cudaFree(void* pointer) {
  return run([&](call& api, CUctx_st&) { return api.free(pointer); });
}

cudaError_t cudaFreeAsync(void* pointer, cudaStream_t) { return cudaFree(pointer); }
cudaError_t cudaFreeHost(void* pointer) { return cudaFree(pointer); }
cudaError_t cudaHostUnregister(void* pointer) { return cudaFree(pointer); }

cudaError_t cudaMemcpyAsync(void* dst, const void* src, std::size_t bytes, cudaMemcpyKind,
                            cudaStream_t stream) {
  return run([&](call& api, CUctx_st&) { return api.copy(dst, src, bytes, stream); });
}

cudaError_t cudaMemcpy(void* dst, const void* src, std::size_t bytes, cudaMemcpyKind way) {
  cudaError_t status = cudaStreamSynchronize(nullptr);
  if (status == cudaSuccess) status = cudaMemcpyAsync(dst, src, bytes, way, nullptr);
  return status == cudaSuccess ? cudaStreamSynchronize(nullptr) : status;
}

cudaError_t cudaMemsetAsync(void* dst, int value, std::size_t bytes, cudaStream_t stream) {
  return run([&](call& api, CUctx_st&) {
    std::byte* const to = state().memory.resolve(dst, bytes);
    if (to == nullptr) return CUDA_ERROR_INVALID_VALUE;
    return api.enqueue(stream, [=] { std::memset(to, value, bytes); });
  });
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void* argument) {
  return run(
      [&](call& api, CUctx_st&) { return api.enqueue(stream, [=] { function(argument); }); });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  return run([&](call& api, CUctx_st& context) {
    *stream = &api.add_stream(context, flags != cudaStreamNonBlocking);
    return CUDA_SUCCESS;
  });
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  const call locked;
  stream->destroy();
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return run([&](call& api, CUctx_st&) { return api.synchronize(stream); });
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  const call locked;
  *mode = static_cast<cudaStreamCaptureMode>(
      std::exchange(model::this_thread().capture_mode, static_cast<CUstreamCaptureMode>(*mode)));
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode) {
  const call locked;
  stream->captured.emplace();
  stream->capture_id = ++state().last_id;
  stream->capture_broken = false;
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  return run([&](call&, CUctx_st&) {
    auto nodes = std::exchange(stream->captured, std::nullopt);
    if (!nodes || stream->capture_broken) return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    *graph = new CUgraph_st{std::move(*nodes)};
    return CUDA_SUCCESS;
  });
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph,
                                 unsigned long long) {
  *executable = new CUgraphExec_st{*graph};
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  return run([&](call& api, CUctx_st&) {
    return api.enqueue(stream, [nodes = executable->nodes] {
      for (const auto& node : nodes) node();
    });
  });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  delete executable;
  return cudaSuccess;
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
