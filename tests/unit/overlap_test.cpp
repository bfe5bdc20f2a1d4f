#include <cuferry/detail/shapes/overlap.hpp>
#include <cuferry/detail/shapes/validate_strides.hpp>

#include <catch2/catch_get_random_seed.hpp>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <algorithm>
#include <cstddef>
#include <random>
#include <vector>

using namespace cuferry::detail;

namespace {

/// The address of every byte on one side, in order, as often as the side holds it.
std::vector<std::size_t> every_address(std::size_t start, const strides& layout, stride_of side) {
  std::vector<std::size_t> addresses;
  addresses.reserve(layout.bytes());
  for (std::size_t column = 0; column < layout.width; ++column) addresses.push_back(start + column);
  for (const dimension& each : layout.dims) {
    const std::size_t inner = addresses.size();
    for (std::size_t i = 0; i < inner * (each.extent - 1); ++i) {
      addresses.push_back(addresses[i] + each.*side);
    }
  }
  std::sort(addresses.begin(), addresses.end());
  return addresses;
}

/// Up to four dimensions. Their strides often share a factor, as those of real arrays do.
strides random_strides(std::mt19937& random) {
  const bool equal = random() % 2 == 0;
  const std::size_t factor = 1 + random() % 6;
  strides layout{1 + random() % 4, std::vector<dimension>(1 + random() % 4)};
  for (dimension& each : layout.dims) {
    const std::size_t stride = factor * (1 + random() % 60);
    each = {1 + random() % 5, stride, equal ? stride : factor * (random() % 60)};
  }
  return in_order_of(dst_side, layout);
}

finding overlap_at(std::size_t dst, std::size_t src, const strides& layout) {
  return sides_overlap({layout.width, layout.dims, dst, src});
}

}  // namespace

TEST_CASE("the overlap tests agree with a look at every byte") {
  std::mt19937 random(Catch::getSeed());
  int overlapping = 0;
  int interleaved = 0;
  for (int trial = 0; trial < 20'000; ++trial) {
    const strides layout = random_strides(random);
    const std::size_t src = 10'000;
    const std::size_t reach = layout.span(dst_side) + layout.span(src_side) + 1;
    const std::size_t dst = src - layout.span(dst_side) + random() % reach;
    const auto written = every_address(dst, layout, dst_side);
    const auto read = every_address(src, layout, src_side);
    const bool shared = std::any_of(written.begin(), written.end(), [&](std::size_t address) {
      return std::binary_search(read.begin(), read.end(), address);
    });
    const bool repeated = std::adjacent_find(written.begin(), written.end()) != written.end();
    CAPTURE(trial);
    REQUIRE(overlap_at(dst, src, layout) == (shared ? finding::present : finding::absent));
    REQUIRE(destination_overlaps_itself(layout) == (repeated ? finding::present : finding::absent));
    ++(shared ? overlapping : interleaved);
  }
  CHECK(overlapping > 4000);
  CHECK(interleaved > 4000);
}

TEST_CASE("the overlap test does no work for each row of an ordinary copy") {
  constexpr std::size_t rows = std::size_t{1} << 50;
  const strides columns{8, {{rows, 24, 24}}};
  CHECK(overlap_at(8, 0, columns) == finding::absent);
  CHECK(overlap_at(24 * (rows - 1) + 7, 0, columns) == finding::present);
  CHECK(overlap_at(24 * (rows - 1) + 8, 0, columns) == finding::absent);

  constexpr std::size_t side = std::size_t{1} << 20;
  const strides half_of_a_grid{
      2, {{side, 4, 4}, {side / 2, 4 * side, 4 * side}, {side, 4 * side * side, 4 * side * side}}};
  CHECK(overlap_at(2 * side * side, 0, half_of_a_grid) == finding::absent);
  CHECK(overlap_at(2 * side * side - 4, 0, half_of_a_grid) == finding::present);
  CHECK(destination_overlaps_itself(half_of_a_grid) == finding::absent);
}

TEST_CASE("two pitches that first meet in the last of a million rows are seen to overlap") {
  constexpr std::size_t rows = 1'000'000;
  CHECK(overlap_at(0, rows - 1, {1, {{rows, 2 * rows + 1, 2 * rows}}}) == finding::present);
  CHECK(overlap_at(0, rows, {1, {{rows, 2 * rows + 1, 2 * rows}}}) == finding::absent);
}

TEST_CASE("a copy is refused if the search ends before it has ruled out an overlap") {
  // These sides first meet in their last rows, which the search doesn't get to.
  constexpr std::size_t rows = 4 * most_overlap_steps;
  const strides layout{1, {{rows, 2 * rows + 1, 2 * rows}}, 1, rows};
  CHECK_THROWS_WITH(validate_sides_apart("copy", layout),
                    Catch::Matchers::ContainsSubstring("to rule out an overlap"));
}
