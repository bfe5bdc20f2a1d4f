#pragma once

// The whole implementation, for the compile-once mode. Define CUFERRY_SEPARATE_COMPILATION for
// every C++ file of an executable or shared library, and include this first in exactly one of them.
// The CMake target `cuferry::compiled` does both.

#ifdef CUFERRY_API
#error "cuferry: include <cuferry/src.hpp> before any other header of cuferry"
#endif

#ifndef CUFERRY_SEPARATE_COMPILATION
#define CUFERRY_SEPARATE_COMPILATION
#endif
#define CUFERRY_IMPLEMENTATION

// Only libcuferry.so exports the functions. Any other binary keeps them, and its engines, to
// itself.
#ifndef CUFERRY_EXPORT_API
#define CUFERRY_API __attribute__((visibility("hidden")))
#endif

#include <cuferry/detail/entry/all.ipp>
