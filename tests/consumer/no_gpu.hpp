#pragma once

#include <cuferry/cuferry.hpp>

#include <cstdio>
#include <cstdlib>
#include <cstring>

static_assert(__cplusplus / 100 % 100 == STANDARD, "the consumer's C++ standard was not kept");

/// A consumer runs with every GPU hidden. Returns the exit status for whether `call` says so.
template <class Call>
int expect_no_gpu(const Call& call) {
  try {
    call();
  } catch (const cuferry::error& failure) {
    std::puts(failure.what());
    const bool says_so = std::strstr(failure.what(), "no usable CUDA driver or device") != nullptr;
    if (says_so && failure.code().category() == cuferry::cuda_category()) return EXIT_SUCCESS;
  }
  return EXIT_FAILURE;
}
