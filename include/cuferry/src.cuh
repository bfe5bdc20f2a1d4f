#pragma once

// The copy kernels, and the conversions between all pairs of types. A program that calls
// `cuferry_convert` from C includes this in one .cu file, unless it links `cuferry::shared`.

#include <cuferry/detail/kernels/enable.cuh>
#include <cuferry/detail/kernels/register_conversion.cuh>

CUFERRY_DETAIL_BEGIN

inline const bool all_conversions_registered = (register_conversions_among(number_types()), true);

CUFERRY_DETAIL_END
