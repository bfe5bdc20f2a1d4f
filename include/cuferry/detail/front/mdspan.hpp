#pragma once

// Reads any `mdspan` by its members, so that no mdspan header has to be compiled for it.

#include <cuferry/types.h>
#include <cuferry/detail/common/arithmetic.hpp>
#include <cuferry/detail/front/range.hpp>
#include <cuferry/traits.hpp>

#include <array>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <type_traits>
#include <utility>

CUFERRY_DETAIL_BEGIN

/// One side of a strided copy. This is for a range, which has one dimension.
template <class Range, bool = is_mdspan<std::remove_cv_t<Range>>>
struct strided_view {
  using element = access_t<Range>;
  static constexpr std::size_t rank = 1;
  static constexpr bool may_run_backward = false;

  [[nodiscard]] element* data() const { return static_cast<element*>(data_of(viewed)); }
  [[nodiscard]] std::size_t extent(std::size_t) const { return std::size(viewed); }
  [[nodiscard]] std::size_t stride(std::size_t) const { return 1; }

  Range& viewed;
};

template <class Span>
struct strided_view<Span, true> {
  using element = typename Span::element_type;
  static constexpr std::size_t rank = Span::rank();
  static constexpr bool may_run_backward = std::is_signed_v<typename Span::index_type>;
  static_assert(Span::is_always_strided(), "cuferry: the mdspan's layout has no strides");
  static_assert(std::is_convertible_v<typename Span::data_handle_type, element*> &&
                    std::is_same_v<typename Span::reference, element&>,
                "cuferry: the mdspan's accessor does more than point at the elements");

  /// For one that is not empty.
  [[nodiscard]] element* data() const { return first(std::make_index_sequence<rank>()); }

  /// A negative number wraps around.
  [[nodiscard]] std::size_t extent(std::size_t r) const {
    return static_cast<std::size_t>(viewed.extent(r));
  }

  [[nodiscard]] std::size_t stride(std::size_t r) const {
    return static_cast<std::size_t>(viewed.stride(r));
  }

  template <std::size_t... Zero>
  [[nodiscard]] element* first(std::index_sequence<Zero...>) const {
    if (viewed.data_handle() == nullptr) return nullptr;
    return viewed.data_handle() + viewed.mapping()(typename Span::index_type{Zero * 0}...);
  }

  Span& viewed;
};

/// A view's stride along dimension `r`, in bytes.
template <class View>
std::ptrdiff_t byte_stride(const char* call, const View& view, std::size_t r) {
  std::ptrdiff_t bytes = 0;
  if (view.extent(r) <= 1) return bytes;
  const auto stride = static_cast<std::ptrdiff_t>(view.stride(r));
  constexpr auto element = static_cast<std::ptrdiff_t>(sizeof(typename View::element));
  if ((stride < 0 && !View::may_run_backward) || __builtin_mul_overflow(stride, element, &bytes)) {
    reject_dimension(call, r, "a stride overflows in bytes");
  }
  return bytes;
}

template <class Side>
using viewed_t = typename strided_view<Side>::element;

/// The arguments of `cuferry_copy_strided`.
template <std::size_t Rank>
struct strided_copy {
  std::size_t element_bytes;  ///< In the destination.
  std::array<cuferry_dimension, Rank> dimensions{};
  void* dst = nullptr;  ///< Both stay null if there are no elements.
  const void* src = nullptr;
};

/// The copy between two mdspans, or between one and a range. Their extents must match.
template <class Src, class Dst>
auto between(const char* call, const Src& src, Dst& dst) {
  using from_view = strided_view<const Src>;
  using to_view = strided_view<Dst>;
  static_assert(from_view::rank == to_view::rank,
                "cuferry: the source and the destination have different ranks");
  const from_view from{src};
  const to_view to{dst};
  strided_copy<to_view::rank> copy{sizeof(typename to_view::element)};
  if constexpr (to_view::rank > 0) {
    for (std::size_t r = 0; r < to_view::rank; ++r) {
      const std::size_t extent = to.extent(r);
      if (from.extent(r) != extent)
        reject_dimension(call, r, size_mismatch(from.extent(r), extent));
      copy.dimensions[r] = {extent, byte_stride(call, to, r), byte_stride(call, from, r)};
    }
  }
  for (const cuferry_dimension& each : copy.dimensions) {
    if (each.extent == 0) return copy;
  }
  copy.dst = to.data();
  copy.src = from.data();
  return copy;
}

CUFERRY_DETAIL_END
