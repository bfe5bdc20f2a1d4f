// Makes large copies while it is being loaded, and so while the loader holds
// its lock. It makes them on the loading thread, and then on one that it waits for.

#include <cuda.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>

enum { size = 32 << 20 };

static char host[size];
static CUdeviceptr device;

static void* round_trip(void* context) {
  CUresult (*push)(CUcontext) = NULL;
  cuGetProcAddress("cuCtxPushCurrent", (void**)&push, 12000, 0, NULL);
  host[size - 1] = 1;
  if (push(context) != CUDA_SUCCESS || cuMemcpyHtoD(device, host, size) != CUDA_SUCCESS) abort();
  host[size - 1] = 0;
  if (cuMemcpyDtoH(host, device, size) != CUDA_SUCCESS || host[size - 1] != 1) abort();
  return NULL;
}

__attribute__((constructor)) static void copy_while_loading(void) {
  CUresult (*allocate)(CUdeviceptr*, size_t) = NULL;
  CUresult (*current)(CUcontext*) = NULL;
  CUcontext context = NULL;
  // From this lookup on, the calls that this library links to are caught.
  if (dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuGetProcAddress_v2") == NULL) abort();
  cuGetProcAddress("cuMemAlloc", (void**)&allocate, 12000, 0, NULL);
  cuGetProcAddress("cuCtxGetCurrent", (void**)&current, 12000, 0, NULL);
  if (current(&context) != CUDA_SUCCESS || allocate(&device, size) != CUDA_SUCCESS) abort();
  round_trip(context);
  pthread_t other = 0;
  if (pthread_create(&other, NULL, round_trip, context) != 0) abort();
  pthread_join(other, NULL);
}
