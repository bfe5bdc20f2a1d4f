// Another preloaded library. It wraps one function of libc and one of the driver, and finds the
// real ones in the two usual ways.

#define _GNU_SOURCE  // NOLINT(bugprone-reserved-identifier)

#include <cuda.h>
#include <dlfcn.h>
#include <stdio.h>
#include <unistd.h>

pid_t getppid(void) {
  pid_t (*next)(void) = NULL;
  *(void**)&next = dlsym(RTLD_NEXT, "getppid");
  puts("wrapped getppid");
  fflush(stdout);
  return next();
}

// NOLINTNEXTLINE(readability-identifier-naming, readability-inconsistent-*)
CUresult cuMemcpyDtoH(void* dst, CUdeviceptr src, size_t bytes) {
  CUresult (*real)(void*, CUdeviceptr, size_t) = NULL;
  *(void**)&real = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuMemcpyDtoH_v2");
  puts("wrapped cuMemcpyDtoH");
  return real(dst, src, bytes);
}
