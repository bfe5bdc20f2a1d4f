#pragma once

// Including this registers the copy kernels for the whole executable or shared library.

#include <cuferry/detail/kernels/table.cuh>
#include <cuferry/kernels.hpp>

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
