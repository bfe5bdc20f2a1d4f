#pragma once

#include <cuferry/detail/common/failure.hpp>
#include <cuferry/traits.hpp>

#include <cstddef>
#include <cstdint>
#include <iterator>
#include <string>
#include <type_traits>
#include <utility>

CUFERRY_DETAIL_BEGIN

template <class T>
T* raw_pointer(T* pointer) {
  return pointer;
}

/// For Thrust's pointers.
template <class Fancy>
auto raw_pointer(const Fancy& pointer) -> decltype(raw_pointer(pointer.get())) {
  return pointer.get();
}

template <class Range>
auto data_of(Range& range) -> decltype(detail::raw_pointer(std::data(range))) {
  return detail::raw_pointer(std::data(range));
}

template <class Range>
using pointee_t = std::remove_pointer_t<decltype(detail::data_of(std::declval<Range&>()))>;

/// An untyped buffer is a range of `std::byte`.
template <class Range>
using element_t = std::conditional_t<std::is_void_v<pointee_t<Range>>, std::byte,
                                     std::remove_cv_t<pointee_t<Range>>>;

/// The same, but const if the range is read-only.
template <class Range>
using access_t =
    std::conditional_t<std::is_const_v<pointee_t<Range>>, const element_t<Range>, element_t<Range>>;

/// Whether the elements of an argument deduced as `Range&&` outlive the call.
template <class Range>
inline constexpr bool outlives_call =
    std::is_lvalue_reference_v<Range> || is_view<std::remove_cv_t<Range>>::value;

template <class Src, class Dst>
constexpr void require_lasting() {
  static_assert(outlives_call<Src> && outlives_call<Dst>,
                "cuferry: a temporary container would be gone before the copy ends; name it");
}

template <class To>
constexpr void require_writable() {
  static_assert(!std::is_const_v<To>, "cuferry: the destination is read-only");
}

template <class From, class To>
constexpr void require_copyable() {
  static_assert(std::is_same_v<std::remove_cv_t<From>, std::remove_cv_t<To>>,
                "cuferry: the source and the destination have different element types");
  static_assert(is_bitwise_copyable<std::remove_cv_t<To>>::value,
                "cuferry: the element type can't be copied bitwise; see is_bitwise_copyable");
  require_writable<To>();
}

template <class Range>
std::size_t size_in_bytes(const char* call, const Range& range) {
  require_copyable<element_t<const Range>, element_t<const Range>>();
  const auto count = static_cast<std::size_t>(std::size(range));
  if (count > PTRDIFF_MAX / sizeof(element_t<const Range>)) {
    reject(call, text("%zu elements wrap the address space", count));
  }
  return count * sizeof(element_t<const Range>);
}

inline std::string size_mismatch(std::size_t given, std::size_t held) {
  return text("the source has %zu elements, but the destination holds %zu", given, held);
}

template <class Src, class Dst>
void require_same_size(const char* call, const Src& src, const Dst& dst) {
  const auto given = static_cast<std::size_t>(std::size(src));
  const auto held = static_cast<std::size_t>(std::size(dst));
  if (given != held) reject(call, size_mismatch(given, held));
}

CUFERRY_DETAIL_END
