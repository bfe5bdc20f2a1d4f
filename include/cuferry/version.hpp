#pragma once

// NOLINTBEGIN(modernize-macro-to-enum)
#define CUFERRY_VERSION_MAJOR 0
#define CUFERRY_VERSION_MINOR 1
#define CUFERRY_VERSION_PATCH 0
// NOLINTEND(modernize-macro-to-enum)

// nvcc warns of CUFERRY_PER_BINARY on a template that is given a type with internal linkage.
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

#ifdef __CUDACC__
#define CUFERRY_HOST_DEVICE __host__ __device__
#else
#define CUFERRY_HOST_DEVICE
#endif

// Marks a function whose static state belongs to one executable or shared library, and each of its
// callers up to the public one. The dynamic linker could bind any other to another binary's copy.
#define CUFERRY_PER_BINARY __attribute__((visibility("hidden")))

// Marks one whose static state all binaries must agree on, even those built with hidden visibility.
#define CUFERRY_PER_PROCESS __attribute__((visibility("default")))

// Marks a function that runs once or on failure. Compiled for size, it costs every
// translation unit less time.
#define CUFERRY_COLD __attribute__((cold))

// Marks one that many callers would otherwise each compile again.
#define CUFERRY_OUT_OF_LINE __attribute__((noinline))
