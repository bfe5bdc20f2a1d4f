#pragma once

// The checked arguments of a copy by index.

#include <cuferry/detail/common/arithmetic.hpp>
#include <cuferry/detail/common/failure.hpp>
#include <cuferry/detail/cpu/row_copy.hpp>
#include <cuferry/detail/cuda/device.hpp>
#include <cuferry/detail/cuda/pointer.hpp>
#include <cuferry/detail/kernels/indexed_logic.hpp>
#include <cuferry/detail/os/host_buffer.hpp>
#include <cuferry/detail/shapes/validate.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

CUFERRY_DETAIL_BEGIN

/// Checked indices are kept, and sent to the device, as 32-bit numbers.
inline constexpr std::size_t max_table_rows = std::size_t{1} << 32;

inline std::size_t index_bytes(index_kind kind) { return kind == index_kind::any64 ? 8 : 4; }

/// One side of a copy by index, with its memory looked up.
struct indexed_side {
  /// The address of the row at `position`. Its indices must not be on the device.
  [[nodiscard]] std::byte* row_at(std::size_t position) const {
    const auto* const numbers = static_cast<const std::uint32_t*>(table.indices);
    return pointer_to(table.base +
                      (numbers != nullptr ? numbers[position] : position) * table.pitch);
  }

  [[nodiscard]] bool is_indexed() const { return table.kind != index_kind::none; }

  /// Checks `count` indices of the table's kind in host memory, and keeps a copy of them.
  void list(const char* call, const void* indices, std::size_t count) {
    table_side given = table;
    given.indices = indices;
    auto kept = std::make_shared<host_buffer>(count * sizeof(std::uint32_t), cache_line);
    auto* const numbers = reinterpret_cast<std::uint32_t*>(kept->data());
    bool all_fit = false;
    if (table.kind == index_kind::any64) all_fit = narrow<std::uint64_t>(indices, numbers, count);
    if (table.kind == index_kind::int32) all_fit = narrow<std::int32_t>(indices, numbers, count);
    if (table.kind == index_kind::uint32) all_fit = narrow<std::uint32_t>(indices, numbers, count);
    for (std::size_t i = 0; !all_fit && i < count; ++i) {
      if (given.index_at(i) < table.rows) continue;
      reject(call, text("the %s's index at position %zu is %lld, but its table has %zu rows", name,
                        i, static_cast<long long>(given.index_at(i)), table.rows));
    }
    table.indices = numbers;
    table.kind = index_kind::listed;
    listed = std::move(kept);
    device_indices.reset();
  }

  const char* name;  ///< "source" or "destination".
  table_side table;
  memory_info memory{};                         ///< Of the whole table.
  std::shared_ptr<const host_buffer> listed{};  ///< It owns listed indices.
  std::optional<memory_info> device_indices{};  ///< Set while its indices are on a device.

 private:
  /// Tells whether all the indices are within the table. It works in blocks of a fixed count with
  /// no exit, which compilers vectorise from `-O2` on.
  template <class Index>
  bool narrow(const void* __restrict indices, std::uint32_t* __restrict numbers,
              std::size_t count) const {
    constexpr std::size_t block = 4 * cache_line / sizeof(Index);
    const auto* const given = static_cast<const Index*>(indices);
    const std::uint64_t last = table.rows - 1;
    std::uint64_t signs = 0;
    const auto take = [&](std::size_t i) {
      const auto index = static_cast<std::uint64_t>(given[i]);
      signs |= index | (last - index);
      numbers[i] = static_cast<std::uint32_t>(index);
    };
    std::size_t at = 0;
    for (; count - at >= block; at += block) {
      prefetch_start(pointer_to(address_of(given + at) + 4 * kib), block * sizeof(Index));
      for (std::size_t i = 0; i < block; ++i) take(at + i);
    }
    for (; at < count; ++at) take(at);
    return signs >> 63 == 0;
  }
};

struct indexed_request {
  /// Whether both sides are rows of one table. Any other overlap has been rejected.
  [[nodiscard]] bool is_within_table() const { return dst.table.base == src.table.base; }

  [[nodiscard]] std::size_t listed_sides() const {
    return (dst.listed ? 1U : 0U) + (src.listed ? 1U : 0U);
  }

  [[nodiscard]] device_set devices() const {
    device_set all;
    for (const indexed_side* side : {&dst, &src}) all.add(side->memory.device);
    for (const indexed_side* side : {&dst, &src}) {
      if (side->device_indices) all.add(side->device_indices->device);
    }
    return all;
  }

  indexed_side dst;
  indexed_side src;
  std::size_t count;
  std::size_t width;
};

inline indexed_side check_indexed_side(const char* call, const char* name, table_side table,
                                       std::size_t count, std::size_t width) {
  if (table.kind == index_kind::none) table.rows = count;
  if (table.rows == 0) reject(call, text("the %s's table has no row for its indices", name));
  if (table.kind != index_kind::none && table.rows > max_table_rows) {
    reject(call, text("the %s's table has %zu rows, but the limit is 2^32", name, table.rows));
  }
  std::size_t span = width;
  if (!add_within_reach(span, table.rows - 1, table.pitch)) {
    reject(call,
           text("the %s's %zu rows times its pitch, %zu, overflow", name, table.rows, table.pitch));
  }
  validate_side(call, name, pointer_to(table.base), span);
  indexed_side side{name, table, inspect(pointer_to(table.base), span)};
  if (overruns_allocation(side.memory)) reject_overrun(call, name, side.memory);
  if (!side.is_indexed()) return side;

  const std::size_t size = index_bytes(table.kind);
  if (count > PTRDIFF_MAX / size || !is_valid_side(table.indices, count * size) ||
      address_of(table.indices) % size != 0) {
    reject(call, text("the %s's indices are misaligned, or wrap the address space", name));
  }
  const memory_info indices = inspect(table.indices, count * size);
  if (overruns_allocation(indices))
    reject_overrun(call, text("%s's list of indices", name), indices);
  if (indices.kind == memory_kind::device || indices.kind == memory_kind::managed) {
    side.device_indices = indices;
  } else {
    side.list(call, table.indices, count);
  }
  return side;
}

/// Rejects a copy within one table that reads a row which it also writes. Neither side's indices
/// may be on the device.
inline void validate_rows_apart(const char* call, const indexed_request& copy) {
  std::vector<const std::byte*> written(copy.count);
  for (std::size_t i = 0; i < copy.count; ++i) written[i] = copy.dst.row_at(i);
  std::sort(written.begin(), written.end());
  for (std::size_t i = 0; i < copy.count; ++i) {
    if (!std::binary_search(written.begin(), written.end(), copy.src.row_at(i))) continue;
    reject(call, text("the source's row at position %zu is also one of the destination's", i));
  }
}

/// Gives nothing if there is nothing to copy.
inline std::optional<indexed_request> check_indexed(const char* call, const table_side& dst,
                                                    const table_side& src, std::size_t count,
                                                    std::size_t width) {
  if (count == 0 || width == 0) return std::nullopt;
  if (count > PTRDIFF_MAX / width)
    reject(call, text("%zu rows of %zu bytes overflow", count, width));
  indexed_request copy{check_indexed_side(call, "destination", dst, count, width),
                       check_indexed_side(call, "source", src, count, width), count, width};
  if (copy.dst.table.rows > 1 && dst.pitch < width) {
    reject(call, text("the rows have %zu bytes, but the destination's pitch is only %zu", width,
                      dst.pitch));
  }
  const memory_info& written = copy.dst.memory;
  for (const auto& indices : {copy.dst.device_indices, copy.src.device_indices}) {
    if (indices && indices->range().start < written.range().end &&
        written.range().start < indices->range().end) {
      reject(call, "the destination overlaps indices that are on the device");
    }
  }
  if (!copy.is_within_table() || dst.pitch != src.pitch || dst.pitch < width) {
    validate_apart(call, copy.dst.memory.data, copy.dst.memory.bytes, copy.src.memory.data,
                   copy.src.memory.bytes);
  } else if (!copy.dst.device_indices && !copy.src.device_indices) {
    validate_rows_apart(call, copy);
  }
  return copy;
}

CUFERRY_DETAIL_END
