#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "buffers.hpp"

namespace support {

/// Memory of any kind, beside what it should hold. A test copies within `expected` by plain means,
/// and so every byte is checked, those that must stay as they were too.
struct mirror {
  mirror(memory kind, std::size_t bytes, std::uint64_t key);

  /// Has `dst_at` expect `bytes` from `src_at`.
  void expect(std::size_t dst_at, const mirror& src, std::size_t src_at, std::size_t bytes);

  [[nodiscard]] std::byte* at(std::size_t offset) const { return actual.data() + offset; }

  /// The offset of the first wrong byte, or -1.
  [[nodiscard]] std::ptrdiff_t first_wrong() const;

  buffer actual;
  std::vector<std::byte> expected;
};

}  // namespace support
