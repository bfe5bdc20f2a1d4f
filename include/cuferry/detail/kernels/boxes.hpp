#pragma once

// How a kernel walks through strided layouts.

#include <cuferry/detail/common/arithmetic.hpp>
#include <cuferry/detail/common/copy_types.hpp>
#include <cuferry/detail/kernels/launch_grid.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

CUFERRY_DETAIL_BEGIN

/// A run of the elements of one strided layout. They are numbered with the first dimension varying
/// fastest, and the box has `count` of them from number `first` on.
///
/// The first dimension is the *cell*: a few elements, such as a pixel's channels, that one thread
/// takes together. The second is the *line*, along which a warp's threads take neighbouring cells.
/// A warp works on a *tile* at a time, in which each thread has several cells in flight. A thread
/// divides only to find its first cell of a tile, and where it passes the end of a line.
struct box {
  std::uintptr_t dst;  ///< Where element zero is, or would be.
  std::uintptr_t src;
  std::size_t first;
  std::size_t count;
  std::uint32_t tiles;
  std::uint16_t element_bytes;
  std::uint8_t first_dimension;  ///< Its place among those of its `box_list`.
  std::uint8_t rank;             ///< At least two.
};

/// How many cells of a tile each thread has in flight, which covers the link's latency.
constexpr CUFERRY_HOST_DEVICE std::size_t cells_in_flight(std::size_t element_bytes) {
  return element_bytes < 16 ? 8 : 4;
}

/// Up to `Capacity` boxes, as a kernel's argument.
template <std::size_t Capacity>
struct box_list {
  /// One box always fits: every extent but those of a cell and a row is at least two, and the
  /// product of the extents fits 63 bits.
  static constexpr std::size_t max_dimensions = 64 + Capacity;

  /// Adds a box, unless there is no room. The first of `layout` becomes the cell if it has no more
  /// than `max_cell` elements, and is not the only one.
  bool add(box added, const std::vector<dimension>& layout, std::size_t max_cell) {
    const bool has_cell = layout.size() > 1 && layout.front().extent <= max_cell;
    const std::size_t rank = layout.size() + (has_cell ? 0 : 1);
    if (size == Capacity || dimension_count + rank > max_dimensions) return false;
    dimension* const own = dimensions + dimension_count;
    own[0] = {1, 0, 0};
    std::copy(layout.begin(), layout.end(), own + (has_cell ? 0 : 1));

    const std::size_t cells =
        (added.first + added.count - 1) / own->extent + 1 - added.first / own->extent;
    const std::size_t tile = warp_size * cells_in_flight(added.element_bytes);
    added.tiles = static_cast<std::uint32_t>(round_up(cells, tile) / tile);
    added.first_dimension = static_cast<std::uint8_t>(dimension_count);
    added.rank = static_cast<std::uint8_t>(rank);
    boxes[size++] = added;
    dimension_count += rank;
    threads += added.tiles * warp_size;
    return true;
  }

  std::size_t size = 0;
  std::size_t dimension_count = 0;
  std::size_t threads = 0;                 ///< How many the boxes have work for.
  box boxes[Capacity]{};                   // NOLINT(modernize-avoid-c-arrays)
  dimension dimensions[max_dimensions]{};  // NOLINT(modernize-avoid-c-arrays)
};

/// Where a cell starts on each side, and its index in its line.
struct cell_place {
  std::uintptr_t dst;
  std::uintptr_t src;
  std::size_t along;
};

inline CUFERRY_HOST_DEVICE cell_place find_cell(const box& whole, const dimension* dims,
                                                std::size_t cell) {
  cell_place place{whole.dst, whole.src, 0};
  CUFERRY_NO_UNROLL
  for (unsigned d = 1; d < whole.rank; ++d) {
    const std::size_t outer = d + 1 < whole.rank ? cell / dims[d].extent : 0;
    const std::size_t index = cell - outer * dims[d].extent;
    if (d == 1) place.along = index;
    place.dst += index * dims[d].dst_stride;
    place.src += index * dims[d].src_stride;
    cell = outer;
  }
  return place;
}

/// One thread's share of a tile, which starts with its `cell`. It stores `change(element)` for each
/// element, whose type on the source side is `From`.
template <class From, class Change>
CUFERRY_HOST_DEVICE void move_cells(const box& whole, const dimension* dims, std::size_t cell,
                                    const Change& change) {
  using stored = decltype(change(From{}));
  constexpr std::size_t in_flight = cells_in_flight(sizeof(From));
  const dimension within = dims[0];
  const dimension line = dims[1];
  cell_place places[in_flight]{};  // NOLINT(modernize-avoid-c-arrays)
  cell_place next{0, 0, line.extent};
  CUFERRY_UNROLL
  for (std::size_t i = 0; i < in_flight; ++i) {
    places[i] = next.along < line.extent ? next : find_cell(whole, dims, cell + i * warp_size);
    next = {places[i].dst + warp_size * line.dst_stride,
            places[i].src + warp_size * line.src_stride, places[i].along + warp_size};
  }
  CUFERRY_NO_UNROLL
  for (std::size_t j = 0; j < within.extent; ++j) {
    // For an element before the box's first, this wraps around to a number beyond its count.
    const std::size_t nth = cell * within.extent + j - whole.first;
    const auto is_in_box = [&](std::size_t i) {
      return nth + i * warp_size * within.extent < whole.count;
    };
    From held[in_flight]{};  // NOLINT(modernize-avoid-c-arrays)
    CUFERRY_UNROLL
    for (std::size_t i = 0; i < in_flight; ++i) {
      const std::byte* const from = pointer_to(places[i].src + j * within.src_stride);
      if (is_in_box(i)) held[i] = *reinterpret_cast<const From*>(from);
    }
    CUFERRY_UNROLL
    for (std::size_t i = 0; i < in_flight; ++i) {
      std::byte* const to = pointer_to(places[i].dst + j * within.dst_stride);
      if (is_in_box(i)) *reinterpret_cast<stored*>(to) = change(held[i]);
    }
  }
}

/// The share of thread `index` of `threads` in a box, as `move_cells` does it.
template <class From, class Change>
CUFERRY_HOST_DEVICE void move_box(const box& whole, const dimension* dims, std::size_t index,
                                  std::size_t threads, const Change& change) {
  constexpr std::size_t tile_cells = warp_size * cells_in_flight(sizeof(From));
  if (index / warp_size >= whole.tiles) return;
  const std::size_t own_first = whole.first / dims->extent + index % warp_size;
  for (std::size_t tile = index / warp_size; tile < whole.tiles; tile += threads / warp_size) {
    move_cells<From>(whole, dims, own_first + tile * tile_cells, change);
  }
}

CUFERRY_DETAIL_END
