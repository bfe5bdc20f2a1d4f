#pragma once

#include <cuferry/core/error.hpp>
#include <cuferry/core/traits.hpp>

#include <cstddef>
#include <cstdint>
#include <iterator>
#include <string>
#include <type_traits>
#include <utility>

CUFERRY_NAMESPACE_BEGIN
namespace detail {

template <class Range>
using pointee_t = std::remove_pointer_t<decltype(std::data(std::declval<Range&>()))>;

/// An untyped buffer is a range of `std::byte`.
template <class Range>
using element_t = std::conditional_t<std::is_void_v<pointee_t<Range>>, std::byte,
                                     std::remove_cv_t<pointee_t<Range>>>;

/// Whether the elements of an argument deduced as `Range&&` outlive the call.
template <class Range>
inline constexpr bool outlives_call =
    std::is_lvalue_reference_v<Range> || is_view<std::remove_cv_t<Range>>::value;

template <class Range>
std::size_t size_in_bytes(const char* call, const Range& range) {
  static_assert(is_bitwise_copyable<element_t<const Range>>::value,
                "cuferry: the element type can't be copied bitwise; see is_bitwise_copyable");
  const auto count = static_cast<std::size_t>(std::size(range));
  if (count > PTRDIFF_MAX / sizeof(element_t<const Range>)) {
    reject(call, std::to_string(count) + " elements wrap the address space");
  }
  return count * sizeof(element_t<const Range>);
}

/// The bytes in each of two ranges, which must match.
template <class Src, class Dst>
std::size_t common_size_in_bytes(const char* call, const Src& src, Dst& dst) {
  static_assert(std::is_same_v<element_t<const Src>, element_t<Dst>>,
                "cuferry: the source and the destination have different element types");
  static_assert(!std::is_const_v<pointee_t<Dst>>, "cuferry: the destination is read-only");
  const auto given = static_cast<std::size_t>(std::size(src));
  const auto held = static_cast<std::size_t>(std::size(dst));
  if (given != held) {
    reject(call, "the source has " + std::to_string(given) +
                     " elements, but the destination holds " + std::to_string(held));
  }
  return size_in_bytes(call, src);
}

}  // namespace detail
CUFERRY_NAMESPACE_END
