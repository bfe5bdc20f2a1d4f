// Makes its process's first large copies while it is being loaded.

#include <cuda.h>
#include <stdlib.h>

enum { size = 32 << 20 };

static char host[size];

__attribute__((constructor)) static void round_trip(void) {
  void* found = NULL;
  CUresult (*allocate)(CUdeviceptr*, size_t) = NULL;
  CUdeviceptr device = 0;
  cuGetProcAddress("cuMemAlloc", &found, 12000, 0, NULL);
  *(void**)&allocate = found;
  host[size - 1] = 1;
  if (allocate(&device, size) != CUDA_SUCCESS || cuMemcpyHtoD(device, host, size) != CUDA_SUCCESS) {
    abort();
  }
  host[size - 1] = 0;
  if (cuMemcpyDtoH(host, device, size) != CUDA_SUCCESS || host[size - 1] != 1) abort();
}
