#pragma once

#include <cuferry/detail/front/range.hpp>
#include <cuferry/traits.hpp>

#include <cstddef>
#include <iterator>
#include <type_traits>

CUFERRY_NAMESPACE_BEGIN

/// What `rows` gives. It only refers to the table and to the indices. `Lasts` is false if the
/// indices are a temporary container, which `copy_async` and a `plan` don't take.
template <class Mdspan, class Index, bool Lasts>
struct indexed_rows {
  Mdspan table;
  const Index* indices;
  std::size_t count;
};

template <class Mdspan, class Index, bool Lasts>
struct is_view<indexed_rows<Mdspan, Index, Lasts>> : std::bool_constant<Lasts> {};

namespace calls {

/// The rows of `table`, along its first dimension, that a range of 32- or 64-bit integers picks. It
/// goes on either side of `copy`, or on both. Each row must be contiguous and in row-major order.
///
/// Indices on the host are checked and copied during the call. Those on the device are read in
/// stream order, so keep them until the transfer completes. A bad one fails the transfer, and
/// leaves the destination's rows unspecified.
///
/// Even an `_async` call waits for its stream to fetch indices from the device, unless a kernel can
/// use them there. That takes loaded kernels, and two different tables of which the one that those
/// indices pick from isn't pageable.
///
/// A row that a destination names twice gets each of its bytes from either source.
template <class Mdspan, class Indices>
[[nodiscard]] auto rows(Mdspan table, Indices&& indices) {
  using index = detail::element_t<const std::remove_reference_t<Indices>>;
  static_assert(detail::is_mdspan<Mdspan>, "cuferry: the table must be an mdspan");
  static_assert(Mdspan::rank() > 0, "cuferry: the table has no rows");
  static_assert(std::is_integral_v<index> && (sizeof(index) == 4 || sizeof(index) == 8),
                "cuferry: the indices must be integers of 32 or 64 bits");
  return indexed_rows<Mdspan, index, detail::outlives_call<Indices>>{
      table, detail::data_of(indices), static_cast<std::size_t>(std::size(indices))};
}

}  // namespace calls

using namespace calls;

CUFERRY_NAMESPACE_END
