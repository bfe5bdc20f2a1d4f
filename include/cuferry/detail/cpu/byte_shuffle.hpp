#pragma once

#include <cuferry/detail/common/arithmetic.hpp>
#include <cuferry/detail/common/copy_types.hpp>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

CUFERRY_DETAIL_BEGIN

/// A vector loop for a line of small *cells*, such as pixels whose channels are dropped, reversed
/// or split into planes. A cell is a few rows of a few bytes each.
///
/// Sixteen cells fill whole vectors of the destination. The constructor works out from which loads
/// each of those vectors gets its bytes, and the loop then only follows that list of steps.
class byte_shuffle {
 public:
  static constexpr std::size_t vector_bytes = 16;

  byte_shuffle() = default;

  /// The result does nothing unless the CPU has the instruction, the source's cells are close
  /// together, and the destination has no gaps within a vector.
  byte_shuffle(std::size_t width, const dimension& cell, const dimension& line) : line_(line) {
    if (!is_supported() || length_of(line.src_stride) - 1 >= vector_bytes) return;
    std::vector<byte_move> moves;
    for (std::size_t nth = 0; nth < group * cell.extent * width; ++nth) {
      const std::size_t column = nth % width;
      const std::size_t row = nth / width % cell.extent;
      const std::size_t along = nth / width / cell.extent;
      moves.emplace_back(along * line.dst_stride + row * cell.dst_stride + column,
                         along * line.src_stride + row * cell.src_stride + column);
    }
    std::sort(moves.begin(), moves.end());
    for (std::size_t at = 0; at < moves.size(); at += vector_bytes) {
      if (!add_steps_for(&moves[at])) {
        steps_.clear();
        return;
      }
    }
  }

  /// Copies most of `count` cells, and returns the first and the end of those that it has copied.
  [[nodiscard]] std::pair<std::size_t, std::size_t> run(std::uintptr_t dst, std::uintptr_t src,
                                                        std::size_t count) const {
    if (steps_.empty() || count < 2 * group) return {0, 0};
    // A load reaches up to 15 bytes past a cell. Leaving out the group at the highest addresses
    // keeps that within the line.
    const std::size_t first = is_backward(line_.src_stride) ? group : 0;
    const std::size_t end = first + round_down(count - group, group);
    for (std::size_t at = first; at < end; at += group) {
      run_group(dst + at * line_.dst_stride, src + at * line_.src_stride);
    }
    return {first, end};
  }

 private:
  static constexpr std::size_t group = vector_bytes;

  using byte_move = std::pair<std::ptrdiff_t, std::ptrdiff_t>;  // The offsets in `dst` and `src`.
  using vector = long long __attribute__((vector_size(vector_bytes)));

  /// One load, and what the destination's vector takes from it.
  struct step {
    /// For each byte of the vector, its place in the load. With the high bit set, it is not there.
    alignas(vector_bytes) std::array<std::uint8_t, vector_bytes> picks;
    std::ptrdiff_t src;
    std::ptrdiff_t dst;
    bool completes;  ///< This is the vector's last load.
  };

  /// Takes the moves for one vector of the destination, and tells whether they suit this loop.
  bool add_steps_for(byte_move* moves) {
    constexpr std::ptrdiff_t size = vector_bytes;
    const std::ptrdiff_t dst = moves->first;
    if (moves[size - 1].first != dst + size - 1) return false;
    std::sort(moves, moves + size, [](auto one, auto other) { return one.second < other.second; });
    for (const byte_move* each = moves; each != moves + size; ++each) {
      if (each == moves || each->second >= steps_.back().src + size) {
        steps_.push_back({{}, each->second, dst, false});
        steps_.back().picks.fill(0x80);
      }
      steps_.back().picks[static_cast<std::size_t>(each->first - dst)] =
          static_cast<std::uint8_t>(each->second - steps_.back().src);
    }
    steps_.back().completes = true;
    return true;
  }

#ifdef __x86_64__
  static bool is_supported() { return __builtin_cpu_supports("ssse3"); }

  void run_group(std::uintptr_t dst, std::uintptr_t src) const {
    constexpr std::size_t cells_ahead = 512;
    vector joined{};
    for (const step& each : steps_) {
      const std::uintptr_t from = src + static_cast<std::uintptr_t>(each.src);
      __builtin_prefetch(pointer_to(from + cells_ahead * line_.src_stride));
      vector picked;
      __asm__ volatile("movdqu (%1), %0\n\tpshufb %2, %0"
                       : "=&x"(picked)
                       : "r"(from), "m"(each.picks));
      joined |= picked;
      if (!each.completes) continue;
      __builtin_memcpy(pointer_to(dst + static_cast<std::uintptr_t>(each.dst)), &joined,
                       vector_bytes);
      joined = vector{};
    }
  }
#else
  static bool is_supported() { return false; }

  static void run_group(std::uintptr_t, std::uintptr_t) {}
#endif

  dimension line_{};
  std::vector<step> steps_;
};

CUFERRY_DETAIL_END
