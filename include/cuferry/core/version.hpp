#pragma once

// NOLINTBEGIN(modernize-macro-to-enum)
#define CUFERRY_VERSION_MAJOR 0
#define CUFERRY_VERSION_MINOR 1
#define CUFERRY_VERSION_PATCH 0
// NOLINTEND(modernize-macro-to-enum)

// The inline namespace keeps two releases in one process from binding each other's symbols.
#define CUFERRY_NAMESPACE_BEGIN \
  namespace cuferry {           \
  inline namespace v0_1 {
#define CUFERRY_NAMESPACE_END \
  }                           \
  }

#ifdef __CUDACC__
#define CUFERRY_HOST_DEVICE __host__ __device__
#else
#define CUFERRY_HOST_DEVICE
#endif

// Marks a function whose static state belongs to one executable or shared library, and each of its
// callers up to the public one. The dynamic linker could bind any other to another binary's copy.
#define CUFERRY_PER_BINARY __attribute__((visibility("hidden")))
