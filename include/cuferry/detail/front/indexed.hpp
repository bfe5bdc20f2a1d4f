#pragma once

// Turns the two sides of a copy by index into the arguments of `cuferry_copy_rows`.

#include <cuferry/types.h>
#include <cuferry/detail/front/mdspan.hpp>
#include <cuferry/rows.hpp>

#include <array>
#include <cstddef>
#include <type_traits>
#include <utility>

CUFERRY_DETAIL_BEGIN

template <class T>
inline constexpr bool is_indexed = false;

template <class Mdspan, class Index, bool Lasts>
inline constexpr bool is_indexed<indexed_rows<Mdspan, Index, Lasts>> = true;

/// The mdspan or range that holds a side's rows.
template <class Side>
auto& table_of(Side& side) {
  if constexpr (is_indexed<std::remove_cv_t<Side>>) {
    return side.table;
  } else {
    return side;
  }
}

template <class Side>
using table_view = strided_view<std::remove_reference_t<decltype(table_of(std::declval<Side&>()))>>;

/// The arguments of `cuferry_copy_rows`.
struct indexed_copy {
  cuferry_rows dst{};
  cuferry_rows src{};
  std::size_t count = 0;
  std::size_t row_bytes = 0;
};

/// Describes the side `name` of a copy of rows whose extents are `wanted`, with their number first.
/// A range stands for such rows, laid end to end.
template <class Side, std::size_t Rank>
cuferry_rows describe_rows(const char* call, const char* name, Side& side,
                           const std::array<std::size_t, Rank>& wanted, std::size_t row_elements) {
  using view = table_view<Side>;
  constexpr std::size_t element = sizeof(typename view::element);
  const view table{table_of(side)};
  cuferry_rows rows{nullptr, row_elements * element, nullptr, 0, table.extent(0)};
  if constexpr (is_mdspan<std::remove_cv_t<std::remove_reference_t<decltype(table.viewed)>>>) {
    static_assert(view::rank == Rank,
                  "cuferry: the source and the destination have different ranks");
    std::size_t count = table.extent(0);
    if constexpr (is_indexed<std::remove_cv_t<Side>>) {
      using index = std::remove_pointer_t<decltype(side.indices)>;
      count = side.count;
      rows.indices = side.indices;
      rows.index_type = sizeof(index) == 8        ? CUFERRY_INT64
                        : std::is_signed_v<index> ? CUFERRY_INT32
                                                  : CUFERRY_UINT32;
      if (count > 0 && side.indices == nullptr)
        reject(call, text("the %s's indices are null", name));
    }
    if (count != wanted[0]) {
      reject(call, text("the %s has %zu rows, but the other side has %zu", name, count, wanted[0]));
    }
    for (std::size_t r = Rank, packed = 1; --r > 0; packed *= wanted[r]) {
      if (table.extent(r) != wanted[r]) {
        reject_dimension(call, r,
                         text("the %s's extent is %zu, but the other side's is %zu", name,
                              table.extent(r), wanted[r]));
      }
      if (row_elements > 0 && wanted[r] > 1 && table.stride(r) != packed) {
        reject_dimension(call, r,
                         text("the %s's rows are not contiguous and in row-major order", name));
      }
    }
    if (table.extent(0) > 1) rows.pitch = byte_stride(call, 0, 2, table.stride(0), element);
  } else if (row_elements == 0 ? table.extent(0) != 0
                               : table.extent(0) % row_elements != 0 ||
                                     table.extent(0) / row_elements != wanted[0]) {
    reject(call, text("the %s has %zu elements, but the other side has %zu rows of %zu", name,
                      table.extent(0), wanted[0], row_elements));
  }
  if (table.extent(0) > 0 && row_elements > 0) {
    rows.data = const_cast<std::remove_cv_t<typename view::element>*>(table.data());
  }
  return rows;
}

/// At least one side is an `indexed_rows`, and sets the number and the shape of the rows.
template <class Src, class Dst>
indexed_copy between_rows(const char* call, const Src& src, Dst& dst) {
  using element = typename table_view<Dst>::element;
  require_copyable<typename table_view<const Src>::element, element>();
  const auto& leader = [&]() -> const auto& {
    if constexpr (is_indexed<Src>) {
      return src;
    } else {
      return dst;
    }
  }();
  const table_view<std::remove_reference_t<decltype(leader)>> table{leader.table};
  std::array<std::size_t, decltype(table)::rank> extents{leader.count};
  std::size_t row_bytes = sizeof(element);
  for (std::size_t r = 1; r < extents.size(); ++r) {
    extents[r] = table.extent(r);
    if (__builtin_mul_overflow(row_bytes, extents[r], &row_bytes)) {
      reject_dimension(call, r, "the size of a row overflows");
    }
  }
  const std::size_t row_elements = row_bytes / sizeof(element);
  return {describe_rows(call, "destination", dst, extents, row_elements),
          describe_rows(call, "source", src, extents, row_elements), leader.count, row_bytes};
}

CUFERRY_DETAIL_END
