// A library that links to the driver, as many of Python's extension modules do.

#include <cuda.h>
#include <stddef.h>

// NOLINTBEGIN(misc-use-internal-linkage)

CUresult (*download)(void*, CUdeviceptr, size_t) = cuMemcpyDtoH;

int round_trip(void* host, CUdeviceptr device, size_t bytes) {
  return cuMemcpyHtoD(device, host, bytes) == CUDA_SUCCESS &&
         download(host, device, bytes) == CUDA_SUCCESS;
}

// NOLINTEND(misc-use-internal-linkage)
