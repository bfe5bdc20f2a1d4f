// Registers the conversions among the floating-point types. All pairs of types would take several
// times as long to compile.

#include <cuferry/detail/kernels/register_conversion.cuh>

namespace {

using floating_types = cuferry::detail::type_list<__half, __nv_bfloat16, float, double>;

[[maybe_unused]] const bool registered =
    (cuferry::detail::register_conversions_among(floating_types()), true);

}  // namespace
