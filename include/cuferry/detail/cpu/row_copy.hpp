#pragma once

#include <cuferry/detail/common/arithmetic.hpp>
#include <cuferry/detail/common/copy_types.hpp>
#include <cuferry/detail/cpu/line_copy.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>

CUFERRY_DETAIL_BEGIN

/// From this width, a row has enough whole lines for `copy_lines`.
inline constexpr std::size_t min_line_copy = 256;

/// Copies rows of `Size` to `2 * Size - 1` bytes, each as two fixed-size copies of its head and its
/// tail, which may overlap. `Exact` says that the width is exactly `Size`, so one copy does.
template <std::size_t Size, bool Exact>
void copy_rows_of(const row_copy rows) {
  // The loop prefetches later rows, because the hardware prefetcher stops at each page boundary and
  // doesn't follow long strides.
  const std::size_t pitch =
      std::max({length_of(rows.dst_pitch), length_of(rows.src_pitch), std::size_t{1}});
  const std::size_t ahead = std::max<std::size_t>(16, 2 * kib / pitch);
  const std::size_t tail = rows.width - Size;
  for (std::size_t i = 0; i < rows.height; ++i) {
    const byte_copy row = rows.row(i);
    const std::uintptr_t later_dst = address_of(row.dst) + ahead * rows.dst_pitch;
    const std::uintptr_t later_src = address_of(row.src) + ahead * rows.src_pitch;
    __builtin_prefetch(pointer_to(later_dst), 1);
    __builtin_prefetch(pointer_to(later_src));
    if constexpr (Size >= cache_line / 2) {
      __builtin_prefetch(pointer_to(later_dst + rows.width - 1), 1);
      __builtin_prefetch(pointer_to(later_src + rows.width - 1));
    }
    std::memcpy(row.dst, row.src, Size);
    if constexpr (!Exact) std::memcpy(row.dst + tail, row.src + tail, Size);
  }
}

template <std::size_t Size = min_line_copy / 2>
void copy_narrow_rows(const row_copy& rows) {
  if (rows.width == Size) {
    copy_rows_of<Size, true>(rows);
  } else if constexpr (Size > 1) {
    rows.width > Size ? copy_rows_of<Size, false>(rows) : copy_narrow_rows<Size / 2>(rows);
  }
}

/// Prefetches the start of a range that is about to be read.
inline void prefetch_start(const std::byte* data, std::size_t bytes) {
  const std::size_t start = std::min(bytes, 2 * kib);
  for (std::size_t at = 0; at < start; at += cache_line) __builtin_prefetch(data + at, 0, 2);
}

/// Copies rows on the CPU. Only rows of at least `min_line_copy` bytes leave their cache lines
/// where `mode` says. The thread must call `finish_lines` afterwards.
inline void copy_rows(caching mode, const row_copy& rows) {
  if (rows.width < min_line_copy) {
    copy_narrow_rows(rows);
    return;
  }
  for (std::size_t i = 0; i < rows.height; ++i) {
    if (i + 1 < rows.height) prefetch_start(rows.row(i + 1).src, rows.width);
    copy_lines(mode, rows.row(i).dst, rows.row(i).src, rows.width);
  }
}

CUFERRY_DETAIL_END
