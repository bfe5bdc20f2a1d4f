#include "layouts.hpp"

#include <algorithm>
#include <array>
#include <numeric>

namespace support {
namespace {

/// Sets one side's strides and `start`, and returns the bytes that it needs.
std::size_t lay_out_side(std::vector<cuferry_dimension>& dimensions,
                         std::ptrdiff_t cuferry_dimension::* side, std::size_t size,
                         std::size_t& start, std::mt19937& random) {
  std::vector<std::size_t> order(dimensions.size());
  std::iota(order.begin(), order.end(), 0);
  if (random() % 2 == 0) std::shuffle(order.begin(), order.end(), random);
  std::size_t stride = size;
  for (const std::size_t r : order) {
    const bool is_reversed = random() % 4 == 0;
    dimensions[r].*side = static_cast<std::ptrdiff_t>(is_reversed ? 0 - stride : stride);
    if (is_reversed) start += (dimensions[r].extent - 1) * stride;
    stride *= dimensions[r].extent + (random() % 4 == 0 ? 1 : 0);
  }
  return stride;
}

}  // namespace

random_layout::random_layout(std::mt19937& random, std::size_t count, std::size_t dst_size,
                             std::size_t src_size) {
  const std::size_t channels = 1 + random() % 5;
  const std::size_t lines = 1 + random() % 40;
  const std::size_t frames = 1 + random() % 2;
  for (const std::size_t extent :
       {channels, 1 + count / channels / lines / frames, lines, frames}) {
    dimensions.push_back({extent, 0, 0});
  }
  dst_bytes = lay_out_side(dimensions, &cuferry_dimension::dst_stride, dst_size, dst_start, random);
  src_bytes = lay_out_side(dimensions, &cuferry_dimension::src_stride, src_size, src_start, random);
}

void random_layout::for_each(const std::function<void(std::size_t, std::size_t)>& visit) const {
  for (std::size_t element = 0;; ++element) {
    std::size_t dst_at = dst_start;
    std::size_t src_at = src_start;
    std::size_t rest = element;
    for (const auto& [extent, dst_stride, src_stride] : dimensions) {
      dst_at += rest % extent * static_cast<std::size_t>(dst_stride);
      src_at += rest % extent * static_cast<std::size_t>(src_stride);
      rest /= extent;
    }
    if (rest > 0) return;
    visit(dst_at, src_at);
  }
}

std::string random_layout::text() const {
  std::string all;
  for (const auto& [extent, dst_stride, src_stride] : dimensions) {
    all += "{" + std::to_string(extent) + ", " + std::to_string(dst_stride) + ", " +
           std::to_string(src_stride) + "}";
  }
  return all;
}

std::pair<memory, memory> random_sides(std::mt19937& random) {
  constexpr std::array kinds{memory::pageable, memory::pinned, memory::pageable,
                             memory::pinned,   memory::device, memory::managed};
  const memory one = kinds.at(random() % kinds.size());
  const memory other = random() % 6 == 0 ? kinds.at(random() % kinds.size()) : memory::device;
  return random() % 2 == 0 ? std::pair(one, other) : std::pair(other, one);
}

}  // namespace support
