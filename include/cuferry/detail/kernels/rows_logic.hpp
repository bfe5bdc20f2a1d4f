#pragma once

// The per-thread work of the kernel that copies between strided layouts.

#include <cuferry/detail/common/copy_types.hpp>
#include <cuferry/detail/kernels/boxes.hpp>
#include <cuferry/detail/kernels/copy_logic.hpp>
#include <cuferry/detail/kernels/launch_grid.hpp>

#include <cstddef>
#include <cstdint>
#include <vector>

CUFERRY_DETAIL_BEGIN

/// The rows kernel's arguments. One launch takes as many boxes as a cell of a 3D grid has
/// neighbours.
struct kernel_rows {
  /// Adds the `bytes` from `offset` on of packed rows of `width`, unless there is no room. They
  /// move in the widest unit, of up to 16 bytes, to which all addresses, strides and sizes are
  /// aligned. A thread takes up to `max_cell_bytes` of narrower units together.
  bool add(std::uintptr_t dst, std::uintptr_t src, std::size_t width, std::vector<dimension> dims,
           std::size_t offset, std::size_t bytes, std::size_t max_cell_bytes) {
    std::size_t bits = sizeof(wide_word) | dst | src | width | offset | bytes;
    for (const dimension& each : dims) bits |= each.dst_stride | each.src_stride;
    const std::size_t unit = bits & (0 - bits);
    if (width != unit || dims.empty()) dims.insert(dims.begin(), {width / unit, unit, unit});
    return list.add(
        {dst, src, offset / unit, bytes / unit, 0, static_cast<std::uint16_t>(unit), 0, 0}, dims,
        max_cell_bytes / unit);
  }

  box_list<26> list;
  launch_grid grid{};
};

/// The share of thread `index`.
inline CUFERRY_HOST_DEVICE void copy_rows_as_thread(const kernel_rows& rows, std::size_t index) {
  const auto threads = static_cast<std::uint32_t>(rows.grid.size());
  const std::uint32_t warps = threads / warp_size;
  auto own = static_cast<std::uint32_t>(index);
  for (std::size_t i = 0; i < rows.list.size; ++i) {
    const box& whole = rows.list.boxes[i];
    with_unit_of(whole.element_bytes, [&](auto unit) {
      move_box<decltype(unit)>(whole, rows.list.dimensions + whole.first_dimension, own, threads,
                               [](decltype(unit) same) { return same; });
    });
    // The next box starts with the warp after the one that has this box's last tile.
    own = (own + threads - whole.tiles % warps * std::uint32_t{warp_size}) % threads;
  }
}

CUFERRY_DETAIL_END
