// The few CUDA functions that cuferry links against, over the driver that the program has loaded.
//
// A CUDA runtime of our own would refuse drivers that are older than its toolkit, although they
// serve the program. These definitions are private to the engine library.

#include <cuda_runtime_api.h>

#include "driver.hpp"

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

/// cuferry finds the driver's functions through this one. It must not get the preloaded library's,
/// or it would call itself.
CUresult cuGetProcAddress(const char* name, void** address, int version, cuuint64_t flags,
                          CUdriverProcAddressQueryResult* outcome) {
  return run::driver().get_proc_address(name, address, version, flags, outcome);
}

cudaError_t cudaGetDeviceCount(int* count) {
  return static_cast<cudaError_t>(run::driver().device_count(count));
}

cudaError_t cudaGetDevice(int* device) {
  return static_cast<cudaError_t>(run::driver().context_device(device));
}

// cuferry's messages are never shown, since the driver repeats a call that fails. And with no
// kernels, cuferry makes no call that could set a last error.
const char* cudaGetErrorString(cudaError_t) { return "a CUDA error"; }
cudaError_t cudaPeekAtLastError() { return cudaSuccess; }
cudaError_t cudaGetLastError() { return cudaSuccess; }

// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
