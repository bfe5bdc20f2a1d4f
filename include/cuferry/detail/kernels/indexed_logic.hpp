#pragma once

// The per-thread work of the kernel that copies the rows which indices pick.

#include <cuferry/detail/common/arithmetic.hpp>
#include <cuferry/detail/kernels/copy_logic.hpp>
#include <cuferry/detail/kernels/launch_grid.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>

CUFERRY_DETAIL_BEGIN

/// Where one side's row numbers come from.
enum class index_kind {
  none,    ///< The side's rows are taken in order.
  listed,  ///< They are `std::uint32_t` on the host, and have been checked.
  // These three are in the device's memory, and are checked as they are read.
  int32,
  uint32,
  any64,  ///< A negative index is as far outside the table as a huge one.
};

/// One side of a copy by index.
struct table_side {
  /// The index at `position`, for indices that are in memory which the caller can read.
  [[nodiscard]] CUFERRY_HOST_DEVICE std::uint64_t index_at(std::size_t position) const {
    if (kind == index_kind::none) return position;
    if (kind == index_kind::any64) return static_cast<const std::uint64_t*>(indices)[position];
    const std::uint32_t bits = static_cast<const std::uint32_t*>(indices)[position];
    return kind == index_kind::int32 ? static_cast<std::uint64_t>(static_cast<std::int32_t>(bits))
                                     : bits;
  }

  std::uintptr_t base;  ///< Where row zero is, or would be.
  std::size_t pitch;
  std::size_t rows;
  const void* indices = nullptr;
  index_kind kind = index_kind::none;
};

/// What a launch of the indexed kernel needs. It copies the `bytes` from `offset` on, of the picked
/// rows laid end to end. The addresses are the device's, except those of listed indices: the launch
/// copies those into the kernel's arguments.
struct kernel_indexed {
  [[nodiscard]] CUFERRY_HOST_DEVICE std::size_t first_position() const { return offset / width; }

  [[nodiscard]] CUFERRY_HOST_DEVICE std::size_t positions() const {
    return (offset + bytes - 1) / width + 1 - first_position();
  }

  [[nodiscard]] std::size_t listed_sides() const {
    return (dst.kind == index_kind::listed ? 1U : 0U) + (src.kind == index_kind::listed ? 1U : 0U);
  }

  /// The widest unit, of up to 16 bytes, to which all addresses and sizes are aligned.
  [[nodiscard]] CUFERRY_HOST_DEVICE std::size_t unit() const {
    const std::size_t bits =
        sizeof(wide_word) | dst.base | src.base | dst.pitch | src.pitch | width | offset | bytes;
    return bits & (0 - bits);
  }

  /// Writes the launch's listed indices to `listed`, the source's first.
  void copy_listed(std::uint32_t* listed) const {
    for (const table_side* side : {&src, &dst}) {
      if (side->kind != index_kind::listed) continue;
      const auto* const all = static_cast<const std::uint32_t*>(side->indices);
      listed = std::copy_n(all + first_position(), positions(), listed);
    }
  }

  table_side dst;
  table_side src;
  std::size_t width;
  std::size_t offset;
  std::size_t bytes;
  /// A thread that meets an index outside its table skips the row, and writes `bad_index_mark`
  /// here.
  std::uint64_t* bad_index;
  launch_grid grid;
};

/// It is never zero. Bit zero tells whether the index is the destination's.
inline CUFERRY_HOST_DEVICE std::uint64_t bad_index_mark(std::size_t position, bool in_dst) {
  return (position + 1) * 2 + (in_dst ? 1 : 0);
}

template <class Unit>
CUFERRY_HOST_DEVICE void copy_indexed_units(const kernel_indexed& copy, const std::uint32_t* listed,
                                            std::size_t index) {
  constexpr std::size_t in_flight = 64 / sizeof(Unit) < 8 ? 64 / sizeof(Unit) : 8;
  const std::size_t first = copy.first_position();
  const std::size_t skipped = copy.offset - first * copy.width;
  const std::uint32_t* const listed_dst =
      copy.src.kind == index_kind::listed ? listed + copy.positions() : listed;
  const std::size_t stride = copy.grid.size() * sizeof(Unit);
  for (std::size_t start = index * sizeof(Unit); start < copy.bytes; start += in_flight * stride) {
    Unit held[in_flight]{};  // NOLINT(modernize-avoid-c-arrays)
    Unit* to[in_flight]{};   // NOLINT(modernize-avoid-c-arrays)
    CUFERRY_UNROLL
    for (std::size_t i = 0; i < in_flight; ++i) {
      if (start + i * stride >= copy.bytes) continue;
      const std::size_t at = skipped + start + i * stride;
      const std::size_t nth = at / copy.width;
      const std::size_t column = at - nth * copy.width;
      const std::uint64_t dst_row =
          copy.dst.kind == index_kind::listed ? listed_dst[nth] : copy.dst.index_at(first + nth);
      const std::uint64_t src_row =
          copy.src.kind == index_kind::listed ? listed[nth] : copy.src.index_at(first + nth);
      if (dst_row >= copy.dst.rows || src_row >= copy.src.rows) {
        *static_cast<volatile std::uint64_t*>(copy.bad_index) =
            bad_index_mark(first + nth, dst_row >= copy.dst.rows);
        continue;
      }
      to[i] =
          reinterpret_cast<Unit*>(pointer_to(copy.dst.base + dst_row * copy.dst.pitch + column));
      held[i] = *reinterpret_cast<const Unit*>(
          pointer_to(copy.src.base + src_row * copy.src.pitch + column));
    }
    for (std::size_t i = 0; i < in_flight; ++i) {
      if (to[i] != nullptr) *to[i] = held[i];
    }
  }
}

/// The share of thread `index`. Neighbouring threads take neighbouring units. `listed` is what
/// `copy_listed` has written.
inline CUFERRY_HOST_DEVICE void copy_indexed_as_thread(const kernel_indexed& copy,
                                                       const std::uint32_t* listed,
                                                       std::size_t index) {
  with_unit_of(copy.unit(),
               [&](auto unit) { copy_indexed_units<decltype(unit)>(copy, listed, index); });
}

CUFERRY_DETAIL_END
