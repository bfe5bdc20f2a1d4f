#pragma once

// All of cuferry, with its kernels, `convert` and `to_device`. Including it in one .cu file gives
// them to the whole executable or shared library.

#include <cuferry/convert.cuh>
#include <cuferry/cuferry.hpp>
#include <cuferry/detail/kernels/table.cuh>
#include <cuferry/thrust.cuh>

CUFERRY_NAMESPACE_BEGIN

// Weak rather than inline, so that files which see only the declaration can link to it.
// NOLINTNEXTLINE(misc-definitions-in-headers)
__attribute__((weak)) void enable_kernels() {
  detail::registered_kernels() = &detail::device_kernels;
}

namespace detail {

CUFERRY_PER_BINARY inline const bool kernels_enabled = (enable_kernels(), true);

}  // namespace detail
CUFERRY_NAMESPACE_END
