#pragma once

// The per-thread work of the kernel that copies between strided layouts.

#include <cuferry/detail/common/arithmetic.hpp>
#include <cuferry/detail/common/copy_types.hpp>
#include <cuferry/detail/kernels/copy_logic.hpp>
#include <cuferry/detail/kernels/launch_grid.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

CUFERRY_DETAIL_BEGIN

/// The rows kernel's arguments. The kernel moves *units* of 1 to 16 bytes, which are numbered with
/// the first dimension varying fastest. It copies `count` of them, from number `first` on.
struct kernel_rows {
  /// This is enough for any layout: every extent but the row's is at least two, and the product of
  /// the extents fits 63 bits.
  static constexpr std::size_t max_rank = 64;

  std::uintptr_t dst;  ///< Where unit zero is, or would be.
  std::uintptr_t src;
  std::size_t first;
  std::size_t count;
  std::size_t unit;  ///< In bytes.
  std::size_t rank;
  launch_grid grid;
  dimension dims[max_rank];  // NOLINT(modernize-avoid-c-arrays)
};

/// The arguments for copying `bytes` of the packed rows, from `offset` on. The unit is the widest
/// one to which all addresses, strides and sizes are aligned.
inline kernel_rows lay_out_kernel_rows(std::uintptr_t dst, std::uintptr_t src, std::size_t width,
                                       const std::vector<dimension>& outer, std::size_t offset,
                                       std::size_t bytes) {
  std::size_t bits = sizeof(wide_word) | dst | src | width | offset | bytes;
  for (const dimension& each : outer) bits |= each.dst_stride | each.src_stride;
  const std::size_t unit = bits & (0 - bits);

  kernel_rows rows{dst, src, offset / unit, bytes / unit, unit, 0, {}, {}};
  if (width != unit || outer.empty()) rows.dims[rows.rank++] = {width / unit, unit, unit};
  for (const dimension& each : outer) rows.dims[rows.rank++] = each;
  return rows;
}

template <class Unit>
CUFERRY_HOST_DEVICE void copy_units(const kernel_rows& rows, std::size_t index) {
  constexpr std::size_t in_flight = 64 / sizeof(Unit) < 8 ? 64 / sizeof(Unit) : 8;
  const std::size_t stride = rows.grid.size();
  for (std::size_t start = index; start < rows.count; start += in_flight * stride) {
    Unit held[in_flight]{};  // NOLINT(modernize-avoid-c-arrays)
    Unit* to[in_flight]{};   // NOLINT(modernize-avoid-c-arrays)
    CUFERRY_UNROLL
    for (std::size_t i = 0; i < in_flight; ++i) {
      if (start + i * stride >= rows.count) continue;
      std::size_t rest = rows.first + start + i * stride;
      std::uintptr_t dst = rows.dst;
      std::uintptr_t src = rows.src;
#ifdef __CUDA_ARCH__
#pragma unroll 1
#endif
      for (std::size_t d = 0; d + 1 < rows.rank; ++d) {
        const std::size_t outer = rest / rows.dims[d].extent;
        const std::size_t along = rest - outer * rows.dims[d].extent;
        dst += along * rows.dims[d].dst_stride;
        src += along * rows.dims[d].src_stride;
        rest = outer;
      }
      const dimension last = rows.dims[rows.rank - 1];
      to[i] = reinterpret_cast<Unit*>(pointer_to(dst + rest * last.dst_stride));
      held[i] = *reinterpret_cast<const Unit*>(pointer_to(src + rest * last.src_stride));
    }
    for (std::size_t i = 0; i < in_flight; ++i) {
      if (to[i] != nullptr) *to[i] = held[i];
    }
  }
}

/// The share of thread `index`. Neighbouring threads take neighbouring units.
inline CUFERRY_HOST_DEVICE void copy_rows_as_thread(const kernel_rows& rows, std::size_t index) {
  with_unit_of(rows.unit, [&](auto unit) { copy_units<decltype(unit)>(rows, index); });
}

CUFERRY_DETAIL_END
