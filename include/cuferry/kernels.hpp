#pragma once

#include <cuferry/detail/common/macros.hpp>

CUFERRY_NAMESPACE_BEGIN

/// Registers the copy kernels. Including `<cuferry/cuferry.cuh>` does that by itself, unless the
/// object file sits in a static archive that nothing else pulls it from. Then call this, from any
/// source file.
CUFERRY_PER_BINARY void enable_kernels();

CUFERRY_NAMESPACE_END
