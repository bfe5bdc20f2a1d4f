#pragma once

#include <cuferry/version.h>

// nvcc warns of hidden visibility on a template that is given a type with internal linkage.
#ifdef __NVCC_DIAG_PRAGMA_SUPPORT__
#define CUFERRY_QUIET_BEGIN _Pragma("nv_diagnostic push") _Pragma("nv_diag_suppress 1407")
#define CUFERRY_QUIET_END _Pragma("nv_diagnostic pop")
#else
#define CUFERRY_QUIET_BEGIN
#define CUFERRY_QUIET_END
#endif

// The inline namespace keeps two releases in one process from binding each other's symbols.
#define CUFERRY_NAMESPACE_BEGIN \
  CUFERRY_QUIET_BEGIN           \
  namespace cuferry {           \
  inline namespace v0_1 {
#define CUFERRY_NAMESPACE_END \
  }                           \
  }                           \
  CUFERRY_QUIET_END

// Each executable and shared library has its own default engines and kernels. So the dynamic linker
// must not bind its calls to another binary's copy of an inline function. This mark prevents that.
// It goes on each public function that calls the C API, and on all of the implementation at once.
#define CUFERRY_PER_BINARY __attribute__((visibility("hidden")))

#define CUFERRY_DETAIL_BEGIN \
  CUFERRY_NAMESPACE_BEGIN    \
  namespace CUFERRY_PER_BINARY detail {
#define CUFERRY_DETAIL_END \
  }                        \
  CUFERRY_NAMESPACE_END

// Marks the two symbols that all the binaries of a process must agree on.
#define CUFERRY_PER_PROCESS __attribute__((visibility("default")))

// Marks a function that runs once or on failure, so that it is compiled for size.
#define CUFERRY_COLD __attribute__((cold))

// Keeps a slow path out of the loop that calls it.
#define CUFERRY_OUT_OF_LINE __attribute__((noinline))

#ifdef __CUDACC__
#define CUFERRY_HOST_DEVICE __host__ __device__
#else
#define CUFERRY_HOST_DEVICE
#endif
