#pragma once

// Whether the rows of a strided copy share a byte.
//
// The address of a byte is a sum: each index times its stride, plus a column. Two bytes meet where
// the difference of two such sums is zero, which is an equation in bounded whole numbers.

#include <cuferry/detail/common/arithmetic.hpp>
#include <cuferry/detail/shapes/strides.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <utility>
#include <vector>

CUFERRY_DETAIL_BEGIN

/// The outcome of a search, which may have been cut short.
enum class finding { absent, present, unknown };

/// Tells which numbers are a sum of multiples of some strides, plus a bounded remainder.
class stride_sums {
 public:
  /// `stride`, taken from zero to `most` times.
  struct term {
    std::size_t stride;
    std::size_t most;
  };

  /// The remainder runs from zero to `slack`. The largest sum must fit a `std::size_t`.
  stride_sums(std::vector<term> terms, std::size_t slack) : slack_(slack) {
    std::sort(terms.begin(), terms.end(),
              [](const term& a, const term& b) { return a.stride < b.stride; });
    for (const term& next : terms) add(next);
    std::size_t largest = slack_;
    std::size_t divisor = 0;
    for (level& each : levels_) {
      each.largest_below = std::exchange(largest, largest + each.most * each.stride);
      each.divisor = divisor = std::gcd(divisor, each.stride);
    }
  }

  /// Whether `total` is such a sum, as far as `steps` tries can tell.
  [[nodiscard]] finding look_for(std::size_t total, std::size_t steps) const {
    if (search(levels_.size(), total, steps)) return finding::present;
    return steps > 0 ? finding::absent : finding::unknown;
  }

 private:
  struct level {
    std::size_t stride;
    std::size_t most;
    std::size_t largest_below = 0;  ///< The largest sum of the smaller strides and the remainder.
    std::size_t divisor = 0;        ///< Divides this stride and all the smaller ones.
  };

  /// Takes the terms from the smallest stride up. A term that only lengthens a run without gaps is
  /// merged into that run, which spares the search a level.
  void add(const term& next) {
    if (next.stride <= slack_ + 1) {
      slack_ += next.most * next.stride;
      return;
    }
    for (level& each : levels_) {
      const std::size_t ratio = next.stride / each.stride;
      if (next.stride % each.stride != 0 || ratio > each.most + 1) continue;
      each.most += ratio * next.most;
      return;
    }
    levels_.push_back({next.stride, next.most});
  }

  /// Whether `total` is a sum over the first `count` levels. It tries each multiple of their
  /// largest stride that leaves a rest which the smaller strides could reach. Where each stride
  /// exceeds the span of the smaller ones, there are at most two such multiples.
  // NOLINTNEXTLINE(misc-no-recursion): it goes one level deep for each stride
  bool search(std::size_t count, std::size_t total, std::size_t& steps) const {
    if (count == 0) return total <= slack_;
    const level& top = levels_[count - 1];
    if (total % top.divisor > slack_) return false;
    const std::size_t first =
        total > top.largest_below ? (total - top.largest_below - 1) / top.stride + 1 : 0;
    const std::size_t last = std::min(top.most, total / top.stride);
    if (count == 1) return first <= last;
    for (std::size_t times = first; times <= last && steps > 0; ++times) {
      --steps;
      if (search(count - 1, total - times * top.stride, steps)) return true;
    }
    return false;
  }

  std::size_t slack_;
  std::vector<level> levels_;
};

/// Limits a search to some tens of milliseconds. Two pitches need no more tries than the height or
/// the smaller pitch, so this is enough for any 2D copy that spans less than 16 TiB.
inline constexpr std::size_t most_overlap_steps = std::size_t{1} << 22;

/// Whether a byte belongs to both sides. The answer is never unknown if their strides are equal.
inline finding sides_overlap(const strides& layout) {
  // A side has the same bytes whichever way its dimensions run.
  const std::uintptr_t dst = layout.lowest(dst_side);
  const std::uintptr_t src = layout.lowest(src_side);
  const std::uintptr_t src_last = src + layout.span(src_side) - 1;
  if (src_last < dst || dst + layout.span(dst_side) - 1 < src) return finding::absent;
  // With the source's indices counted back from its last byte, every term is positive.
  std::vector<stride_sums::term> terms;
  bool equal_strides = true;
  for (const dimension& each : layout.dims) {
    terms.push_back({length_of(each.dst_stride), each.extent - 1});
    terms.push_back({length_of(each.src_stride), each.extent - 1});
    equal_strides = equal_strides && length_of(each.dst_stride) == length_of(each.src_stride);
  }
  return stride_sums(std::move(terms), 2 * (layout.width - 1))
      .look_for(src_last - dst, equal_strides ? SIZE_MAX : most_overlap_steps);
}

/// Whether two rows of the destination share a byte. The dimensions must be in the order of the
/// destination's strides.
inline finding destination_overlaps_itself(const strides& layout) {
  std::size_t inner_span = layout.width;
  for (auto outer = layout.dims.begin(); outer != layout.dims.end(); ++outer) {
    if (outer->dst_stride < inner_span) {
      // Two rows are at least one step apart in this dimension, and any number of steps, forward or
      // back, in the inner ones.
      std::vector<stride_sums::term> terms{{outer->dst_stride, outer->extent - 2}};
      for (auto inner = layout.dims.begin(); inner != outer; ++inner) {
        terms.push_back({inner->dst_stride, 2 * (inner->extent - 1)});
      }
      const stride_sums sums(std::move(terms), 2 * (layout.width - 1));
      const finding met = sums.look_for(inner_span - 1 - outer->dst_stride, most_overlap_steps);
      if (met != finding::absent) return met;
    }
    inner_span += (outer->extent - 1) * outer->dst_stride;
  }
  return finding::absent;
}

CUFERRY_DETAIL_END
