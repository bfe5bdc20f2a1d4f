#pragma once

#include <cuferry/detail/common/tuning.hpp>
#include <cuferry/detail/cpu/byte_shuffle.hpp>
#include <cuferry/detail/cpu/line_copy.hpp>
#include <cuferry/detail/cpu/row_copy.hpp>
#include <cuferry/detail/shapes/strides.hpp>

#include <algorithm>
#include <cstddef>
#include <utility>

CUFERRY_DETAIL_BEGIN

/// Copies any part of a strided layout on the CPU. Several threads may use it at once, and each
/// must call `finish_lines` afterwards.
class host_copier {
 public:
  explicit host_copier(strides layout) : layout_(std::move(layout)) {
    constexpr std::size_t most = byte_shuffle::vector_bytes;
    if (layout_.dims.empty() || layout_.width >= most ||
        layout_.rows() < tuning::min_shuffled_rows) {
      return;
    }
    cells_ = layout_;
    if (cells_.dims.size() > 1 && cells_.dims.front().extent * cells_.width <= most) {
      cell_ = cells_.dims.front();
      cells_.dims.erase(cells_.dims.begin());
      cells_.width *= cell_.extent;
    }
    shuffle_ = byte_shuffle(layout_.width, cell_, cells_.dims.front());
  }

  [[nodiscard]] const strides& layout() const { return layout_; }

  /// Copies the `bytes` from `offset` on the wire.
  void copy(caching lines, side_shift shift, std::size_t offset, std::size_t bytes) const {
    const auto copy_plainly = [&](std::size_t from, std::size_t to) {
      for_each_block(layout_, shift, from, to - from,
                     [&](const row_copy& block) { copy_rows(lines, block); });
    };
    const std::size_t end = offset + bytes;
    if (cells_.dims.empty()) {
      copy_plainly(offset, end);
      return;
    }
    const std::size_t first = std::min(end, round_up(offset, cells_.width));
    const std::size_t last = std::max(first, round_down(end, cells_.width));
    copy_plainly(offset, first);
    for_each_block(cells_, shift, first, last - first,
                   [&](const row_copy& line) { copy_cells(line); });
    copy_plainly(last, end);
  }

  /// Copies between the wire's part in `slot` and the host. The layout's other side is the wire.
  void stage(direction way, caching lines, std::size_t offset, std::byte* slot,
             std::size_t bytes) const {
    if (way == direction::download || layout_.width >= min_line_copy) {
      copy(lines, wire_at(device_side_of(way), slot, offset), offset, bytes);
      return;
    }
    // Narrow rows are joined in a buffer, so that the slot gets whole lines.
    produce_lines(lines, slot, bytes, [&](std::size_t at, std::byte* buffer, std::size_t size) {
      copy(caching::keep, wire_at(dst_side, buffer, offset + at), offset + at, size);
    });
  }

 private:
  /// The rows of `line` stand for whole cells.
  void copy_cells(const row_copy& line) const {
    const auto copy_singly = [&](std::size_t from, std::size_t to) {
      const byte_copy start = line.row(from);
      const row_copy cell{start.dst,        cell_.dst_stride, start.src,
                          cell_.src_stride, layout_.width,    cell_.extent};
      for (std::size_t i = 0; i < cell.height && from < to; ++i) {
        copy_narrow_rows({cell.row(i).dst, line.dst_pitch, cell.row(i).src, line.src_pitch,
                          cell.width, to - from});
      }
    };
    const auto [first, end] = shuffle_.run(address_of(line.dst), address_of(line.src), line.height);
    copy_singly(0, first);
    copy_singly(end, line.height);
  }

  strides layout_;
  // A layout of many narrow rows is copied a *cell* at a time. That is its first dimension if that
  // is short, and otherwise one row. `cells_` is the layout whose rows are those cells.
  dimension cell_{1, 0, 0};
  strides cells_{};
  byte_shuffle shuffle_;
};

CUFERRY_DETAIL_END
