#pragma once

#include <cuferry/detail/common/macros.hpp>

#include <string_view>
#include <type_traits>

struct __half2;         // NOLINT: CUDA's name
struct __nv_bfloat162;  // NOLINT: CUDA's name

CUFERRY_NAMESPACE_BEGIN

/// Whether copying the bytes of a `T` copies its value. Specialise it for a type where that holds
/// although the compiler can't tell.
template <class T>
struct is_bitwise_copyable : std::is_trivially_copyable<T> {};

template <>
struct is_bitwise_copyable<__half2> : std::true_type {};

template <>
struct is_bitwise_copyable<__nv_bfloat162> : std::true_type {};

namespace detail {

template <class T, class = void>
inline constexpr bool is_mdspan = false;

template <class T>
inline constexpr bool
    is_mdspan<T, std::void_t<typename T::mapping_type, typename T::data_handle_type>> = true;

}  // namespace detail

/// Whether a `Range` only refers to its elements, so that they outlive a temporary one. True for
/// spans, mdspans and string views; specialise it for other views.
template <class Range, class = void>
struct is_view : std::bool_constant<detail::is_mdspan<Range>> {};

template <class Range>
struct is_view<Range, std::void_t<typename Range::element_type, decltype(Range::extent)>>
    : std::is_trivially_copyable<Range> {};

template <class Char, class Traits>
struct is_view<std::basic_string_view<Char, Traits>> : std::true_type {};

CUFERRY_NAMESPACE_END
