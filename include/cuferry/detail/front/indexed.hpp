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

/// The rows that both sides must have.
template <std::size_t Rank>
struct row_shape {
  std::array<std::size_t, Rank> extents;  ///< The first is the number of rows.
  std::size_t elements;                   ///< In each row.
};

/// Checks `count` rows of an mdspan's view, which is the side `name`.
template <class View, std::size_t Rank>
void require_rows(const char* call, const char* name, const View& table, std::size_t count,
                  const row_shape<Rank>& wanted) {
  static_assert(View::rank == Rank, "cuferry: the source and the destination have different ranks");
  if (count != wanted.extents[0]) {
    reject(call,
           text("the %s has %zu rows, but the other side has %zu", name, count, wanted.extents[0]));
  }
  for (std::size_t r = Rank, packed = 1; --r > 0; packed *= wanted.extents[r]) {
    if (table.extent(r) != wanted.extents[r]) {
      reject_dimension(call, r,
                       text("the %s's extent is %zu, but the other side's is %zu", name,
                            table.extent(r), wanted.extents[r]));
    }
    if (wanted.elements > 0 && table.extent(r) > 1 && table.stride(r) != packed) {
      reject_dimension(call, r,
                       text("the %s's rows are not contiguous and in row-major order", name));
    }
  }
}

template <class Index>
constexpr int index_type_of() {
  if (sizeof(Index) == 8) return std::is_signed_v<Index> ? CUFERRY_INT64 : CUFERRY_UINT64;
  return std::is_signed_v<Index> ? CUFERRY_INT32 : CUFERRY_UINT32;
}

/// Describes the side `name`. A range stands for the wanted rows, laid end to end.
template <class Side, std::size_t Rank>
cuferry_rows describe_rows(const char* call, const char* name, Side& side,
                           const row_shape<Rank>& wanted) {
  using element = typename table_view<Side>::element;
  const table_view<Side> table{table_of(side)};
  cuferry_rows rows{nullptr, wanted.elements * sizeof(element), nullptr, 0, table.extent(0)};
  if constexpr (is_indexed<std::remove_cv_t<Side>>) {
    require_rows(call, name, table, side.count, wanted);
    if (side.count > 0 && side.indices == nullptr)
      reject(call, text("the %s's indices are null", name));
    rows.indices = side.indices;
    rows.index_type = index_type_of<std::remove_pointer_t<decltype(side.indices)>>();
  } else if constexpr (is_mdspan<std::remove_cv_t<Side>>) {
    require_rows(call, name, table, table.extent(0), wanted);
  } else {
    std::size_t total = 0;
    if (__builtin_mul_overflow(wanted.extents[0], wanted.elements, &total) ||
        total != table.extent(0)) {
      reject(call, text("the %s has %zu elements, but the other side has %zu rows of %zu", name,
                        table.extent(0), wanted.extents[0], wanted.elements));
    }
  }
  if (table.extent(0) == 0 || wanted.elements == 0) return rows;
  rows.data = const_cast<std::remove_cv_t<element>*>(table.data());
  const bool is_range = !is_indexed<std::remove_cv_t<Side>> && !is_mdspan<std::remove_cv_t<Side>>;
  if (!is_range && table.extent(0) > 1) {
    const std::ptrdiff_t pitch = byte_stride(call, table, 0);
    if (pitch < 0) reject_dimension(call, 0, text("the %s's rows run backward", name));
    rows.pitch = static_cast<std::size_t>(pitch);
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
  const row_shape<decltype(table)::rank> wanted{extents, row_bytes / sizeof(element)};
  return {describe_rows(call, "destination", dst, wanted),
          describe_rows(call, "source", src, wanted), leader.count, row_bytes};
}

CUFERRY_DETAIL_END
