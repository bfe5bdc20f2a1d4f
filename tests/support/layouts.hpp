#pragma once

#include <cuferry/types.h>

#include <cstddef>
#include <functional>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "buffers.hpp"

namespace support {

/// A strided copy as images and tensors have them: short inner extents, and on each side its own
/// order of dimensions, some of them padded or reversed.
struct random_layout {
  /// It has about `count` elements.
  random_layout(std::mt19937& random, std::size_t count, std::size_t dst_size,
                std::size_t src_size);

  /// Calls `visit(dst_at, src_at)` with each element's offsets in the two buffers.
  void for_each(const std::function<void(std::size_t, std::size_t)>& visit) const;

  [[nodiscard]] std::string text() const;

  std::vector<cuferry_dimension> dimensions;
  // Each side's buffer, and the offset in it of the element whose indices are zero.
  std::size_t dst_bytes = 0;
  std::size_t src_bytes = 0;
  std::size_t dst_start = 0;
  std::size_t src_start = 0;
};

/// The kinds of memory of a destination and a source. Mostly one of them is the device's.
std::pair<memory, memory> random_sides(std::mt19937& random);

}  // namespace support
