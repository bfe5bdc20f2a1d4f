#pragma once

#include <cuferry/detail/tiles/format.hpp>
#include <cuferry/detail/tiles/lanes.hpp>

#include <cstddef>
#include <cstdint>

CUFERRY_DETAIL_BEGIN
namespace tiles {

inline constexpr unsigned byte_values = 256;

/// The memory that the lanes of one encoder share.
struct encoder_workspace {
  // NOLINTBEGIN(modernize-avoid-c-arrays)
  alignas(word) std::byte elements[tile_bytes];
  std::uint32_t histogram[byte_values];
  std::uint32_t kept_mask[tile_bytes / row_size];
  // NOLINTEND(modernize-avoid-c-arrays)
  tile_header header;
};

/// Compresses one tile in two steps, so that the caller can find room for it in between.
template <class Lanes>
class encoder {
 public:
  CUFERRY_HOST_DEVICE encoder(element_format format, encoder_workspace& space)
      : format_(format), count_(tile_bytes / format.width), kept_(count_), space_(space) {}

  /// Reads a whole tile, and returns the size of its compressed form. That may be too large to be
  /// of use.
  CUFERRY_HOST_DEVICE unsigned plan(const std::byte* plain) {
    copy_tile<Lanes>(space_.elements, plain, tile_bytes);
    const survey found = rotate_and_survey();
    // The mask costs a bit for each element, and each zero saves about a byte or more. A tile of
    // nothing but zeros has constant planes, and needs no mask.
    if (found.non_zeros != 0 && count_ - found.non_zeros > count_ / 8) drop_zeros();
    unsigned bytes = planes_offset(format_.width, kept_);
    CUFERRY_NO_UNROLL
    for (unsigned plane = 0; plane < format_.width; ++plane) {
      const plane_header chosen =
          has_lane(found.varying_planes, plane)
              ? plan_plane(plane)
              : plane_header{plane_kind::constant, static_cast<std::uint8_t>(byte_of(0, plane)), 0};
      Lanes::each([&](unsigned lane) {
        if (lane == 0) space_.header.planes[plane] = chosen;
      });
      bytes += plane_bytes(chosen, kept_);
    }
    Lanes::sync();
    return padded(bytes, word_bytes);
  }

  /// Writes the tile that was planned, but for its padding. `coded` is aligned for a `word`.
  CUFERRY_HOST_DEVICE void emit(std::byte* coded) const {
    const unsigned width = format_.width;
    Lanes::each([&](unsigned lane) {
      if (lane == 0) write<std::uint32_t>(coded, kept_);
      if (lane < width) write(coded + header_bytes(lane), space_.header.planes[lane]);
      if (kept_ == count_) return;
      CUFERRY_NO_UNROLL
      for (unsigned row = lane; row < rows_of(count_); row += row_size) {
        write(coded + (header_bytes(width) + row * mask_bytes), space_.kept_mask[row]);
      }
    });
    std::byte* next = coded + planes_offset(width, kept_);
    CUFERRY_NO_UNROLL
    for (unsigned plane = 0; plane < width; ++plane) {
      const plane_header chosen = space_.header.planes[plane];
      if (chosen.kind == plane_kind::raw) emit_raw(plane, next);
      if (chosen.kind == plane_kind::narrow) emit_narrow(plane, chosen.base, next);
      next += plane_bytes(chosen, kept_);
    }
  }

 private:
  /// The base of a narrow plane is chosen from this many of its rows.
  static constexpr unsigned sampled_rows = 8;

  struct survey {
    unsigned non_zeros;
    std::uint32_t varying_planes;  ///< A mask.
  };

  [[nodiscard]] CUFERRY_HOST_DEVICE unsigned byte_of(unsigned element, unsigned plane) const {
    return static_cast<unsigned>(space_.elements[element * format_.width + plane]);
  }

  static CUFERRY_HOST_DEVICE unsigned code_of(unsigned byte, unsigned base) {
    const unsigned distance = (byte - base) % byte_values;
    return distance < escape_code ? distance : escape_code;
  }

  /// Goes through the tile 64 bits at a time, and treats all the elements in those bits at once.
  CUFERRY_HOST_DEVICE survey rotate_and_survey() {
    using bits = std::uint64_t;
    const unsigned top = 8 * format_.width - 1;
    bits lowest = 1;  // The lowest bit of each element.
    for (unsigned step = top + 1; step < 64; step *= 2) lowest |= lowest << step;
    const bits highest = lowest << top;
    const auto rotated = [&](bits all) {
      return format_.is_float ? (all & ~highest) << 1 | (all & highest) >> top : all;
    };
    const bits first = (rotated(read<bits>(space_.elements)) & ~bits{0} >> (63 - top)) * lowest;
    Lanes::sync();

    typename Lanes::template values<bits> differences{};
    survey found{};
    found.non_zeros = Lanes::sum([&](unsigned lane) {
      unsigned non_zeros = 0;
      for (std::size_t at = lane * sizeof(bits); at < tile_bytes; at += row_size * sizeof(bits)) {
        const bits all = rotated(read<bits>(space_.elements + at));
        write(space_.elements + at, all);
        differences[lane] |= all ^ first;
        // The sum carries into an element's highest bit if any lower one is set.
        const bits marks = (((all & ~highest) + ~highest) | all) & highest;
        // The shift puts the upper half's marks beside those of the lower half.
        non_zeros += count_bits(static_cast<std::uint32_t>(marks | marks >> 33));
      }
      return non_zeros;
    });
    CUFERRY_NO_UNROLL
    for (unsigned plane = 0; plane < format_.width; ++plane) {
      const bits in_plane = lowest * 0xFF << 8 * plane;
      if (Lanes::ballot([&](unsigned lane) { return (differences[lane] & in_plane) != 0; }) != 0) {
        found.varying_planes |= 1U << plane;
      }
    }
    Lanes::sync();
    return found;
  }

  CUFERRY_HOST_DEVICE void drop_zeros() {
    if (format_.width == 1) drop_zeros_of<std::uint8_t>();
    if (format_.width == 2) drop_zeros_of<std::uint16_t>();
    if (format_.width == 4) drop_zeros_of<std::uint32_t>();
    if (format_.width == 8) drop_zeros_of<std::uint64_t>();
    Lanes::sync();
  }

  /// Moves the other elements to the front. None moves into a row that has yet to be read.
  template <class Element>
  CUFERRY_HOST_DEVICE void drop_zeros_of() {
    kept_ = 0;
    CUFERRY_NO_UNROLL
    for (unsigned row = 0; row < rows_of(count_); ++row) {
      typename Lanes::template values<Element> held{};
      const std::uint32_t mask = Lanes::ballot([&](unsigned lane) {
        held[lane] = read<Element>(space_.elements + (row * row_size + lane) * sizeof(Element));
        return held[lane] != 0;
      });
      Lanes::sync();
      Lanes::each([&](unsigned lane) {
        if (lane == 0) space_.kept_mask[row] = mask;
        if (!has_lane(mask, lane)) return;
        write(space_.elements + (kept_ + rank_in(mask, lane)) * sizeof(Element), held[lane]);
      });
      kept_ += count_bits(mask);
    }
  }

  /// Counts the bytes in a few rows that are spread over the plane.
  CUFERRY_HOST_DEVICE void sample(unsigned plane) {
    Lanes::sync();
    Lanes::each([&](unsigned lane) {
      for (unsigned i = 0; i < byte_values; i += row_size) space_.histogram[i + lane] = 0;
    });
    Lanes::sync();
    Lanes::each([&](unsigned lane) {
      for (unsigned i = 0; i < sampled_rows; ++i) {
        const unsigned element = i * rows_of(kept_) / sampled_rows * row_size + lane;
        if (element < kept_) Lanes::fetch_add(space_.histogram[byte_of(element, plane)], 1);
      }
    });
    Lanes::sync();
  }

  CUFERRY_HOST_DEVICE plane_header plan_plane(unsigned plane) {
    sample(plane);
    // A score has the samples that a base covers above its low byte, and the base in that byte.
    const unsigned best = Lanes::max([&](unsigned lane) {
      constexpr unsigned bases_per_lane = byte_values / row_size;
      unsigned most = 0;
      for (unsigned i = 0; i < bases_per_lane; ++i) {
        const unsigned base = lane * bases_per_lane + i;
        unsigned covered = 0;
        for (unsigned code = 0; code < escape_code; ++code) {
          covered += space_.histogram[(base + code) % byte_values];
        }
        const unsigned score = covered * byte_values + base;
        most = score > most ? score : most;
      }
      return most;
    });
    const plane_header raw{plane_kind::raw, 0, 0};
    // A narrow plane pays only if it covers three eighths of the bytes, so this one is hopeless.
    if (best / byte_values < sampled_rows * row_size / 4) return raw;

    const unsigned base = best % byte_values;
    const unsigned escapes = Lanes::sum([&](unsigned lane) {
      unsigned own = 0;
      for (unsigned element = lane; element < kept_; element += row_size) {
        own += code_of(byte_of(element, plane), base) == escape_code ? 1U : 0U;
      }
      return own;
    });
    const plane_header narrow{plane_kind::narrow, static_cast<std::uint8_t>(base),
                              static_cast<std::uint16_t>(escapes)};
    return plane_bytes(narrow, kept_) < plane_bytes(raw, kept_) ? narrow : raw;
  }

  CUFERRY_HOST_DEVICE void emit_raw(unsigned plane, std::byte* to) const {
    Lanes::each([&](unsigned lane) {
      for (unsigned element = lane; element < kept_; element += row_size) {
        to[element] = static_cast<std::byte>(byte_of(element, plane));
      }
    });
  }

  CUFERRY_HOST_DEVICE void emit_narrow(unsigned plane, unsigned base, std::byte* to) const {
    std::byte* escapes = to + codes_offset(rows_of(kept_));
    for (unsigned row = 0; row < rows_of(kept_); ++row) {
      typename Lanes::template values<unsigned> bytes{};
      Lanes::each([&](unsigned lane) {
        const unsigned element = row * row_size + lane;
        bytes[lane] = element < kept_ ? byte_of(element, plane) : base;
      });
      const auto mask_of = [&](unsigned bit) {
        return Lanes::ballot(
            [&](unsigned lane) { return has_lane(code_of(bytes[lane], base), bit); });
      };
      const std::uint32_t low = mask_of(0);
      const std::uint32_t middle = mask_of(1);
      const std::uint32_t high = mask_of(2);
      const std::uint32_t escaped = low & middle & high;
      Lanes::each([&](unsigned lane) {
        const std::uint32_t upper = lane == 1 ? middle : high;
        if (lane < code_bits) {
          write(to + (codes_offset(row) + lane * mask_bytes), lane == 0 ? low : upper);
        }
        if (has_lane(escaped, lane)) {
          escapes[rank_in(escaped, lane)] = static_cast<std::byte>(bytes[lane]);
        }
      });
      escapes += count_bits(escaped);
    }
  }

  element_format format_;
  unsigned count_;  // The elements in a tile.
  unsigned kept_;
  encoder_workspace& space_;
};

}  // namespace tiles
CUFERRY_DETAIL_END
