#pragma once

#include <cuferry/detail/tiles/format.hpp>
#include <cuferry/detail/tiles/lanes.hpp>

#include <cstddef>
#include <cstdint>

CUFERRY_DETAIL_BEGIN
namespace tiles {

/// One row of a tile while it is being restored.
template <class Lanes, class Element>
struct restored_row {
  /// A lane's place in the planes. If its element is not kept, that is the place of the next one.
  [[nodiscard]] CUFERRY_HOST_DEVICE unsigned place_of(unsigned lane) const {
    return first + rank_in(mask, lane);
  }

  CUFERRY_HOST_DEVICE void set_byte(unsigned lane, unsigned plane, unsigned byte) {
    elements[lane] |= static_cast<Element>(static_cast<Element>(byte & 0xFFU) << 8 * plane);
  }

  CUFERRY_HOST_DEVICE void write_to(std::byte* plain, bool is_float, bool is_aligned) {
    Lanes::each([&](unsigned lane) {
      Element value = has_lane(mask, lane) ? elements[lane] : Element{0};
      if (is_float) value = static_cast<Element>(value >> 1 | value << (8 * sizeof value - 1));
      std::byte* const to = plain + lane * sizeof value;
      if (is_aligned) {
        write(to, value);
        return;
      }
      for (unsigned i = 0; i < sizeof value; ++i) to[i] = static_cast<std::byte>(value >> 8 * i);
    });
  }

  std::uint32_t mask;  ///< The elements that are kept.
  unsigned first;      ///< How many are kept in earlier rows.
  typename Lanes::template values<Element> elements;
};

/// Reads one plane of a compressed tile from start to end.
///
/// Every lane reads, whether or not it needs the result, because a branch would keep the loads of
/// several rows from overlapping. Such a read lies less than a `word` past the plane's end.
template <class Lanes>
struct plane_reader {
  /// Sets the plane's byte in the elements of the next rows.
  template <class Row, unsigned Count>
  // NOLINTNEXTLINE(modernize-avoid-c-arrays)
  CUFERRY_HOST_DEVICE void fill(Row (&rows)[Count], unsigned plane, const std::byte* coded) {
    if (header.kind == plane_kind::narrow) {
      CUFERRY_UNROLL
      for (Row& row : rows) fill_narrow(row, plane, coded);
      return;
    }
    CUFERRY_UNROLL
    for (Row& row : rows) {
      Lanes::each([&](unsigned lane) {
        const bool is_raw = header.kind == plane_kind::raw;
        const auto byte = static_cast<unsigned>(coded[is_raw ? start + row.place_of(lane) : 0]);
        row.set_byte(lane, plane, is_raw ? byte : header.base);
      });
    }
  }

  template <class Row>
  CUFERRY_HOST_DEVICE void fill_narrow(Row& row, unsigned plane, const std::byte* coded) {
    typename Lanes::template values<unsigned> codes{};
    const std::uint32_t escaped =
        row.mask & Lanes::ballot([&](unsigned lane) {
          const unsigned place = row.place_of(lane);
          const std::byte* const masks = coded + (start + codes_offset(place / row_size));
          for (std::size_t bit = 0; bit < code_bits; ++bit) {
            codes[lane] |= (read<std::uint32_t>(masks + bit * mask_bytes) >> place % row_size & 1U)
                           << bit;
          }
          return codes[lane] == escape_code;
        });
    Lanes::each([&](unsigned lane) {
      const auto escape = static_cast<unsigned>(coded[next_escape + rank_in(escaped, lane)]);
      row.set_byte(lane, plane, codes[lane] == escape_code ? escape : header.base + codes[lane]);
    });
    next_escape += count_bits(escaped);
  }

  plane_header header;
  // These two count from the start of the tile.
  unsigned start;
  unsigned next_escape;
};

template <class Lanes, class Element>
CUFERRY_HOST_DEVICE void decode_elements(std::byte* plain, const std::byte* coded, bool is_float) {
  constexpr unsigned width = sizeof(Element);
  constexpr unsigned count = tile_bytes / width;
  // A warp spends most of a row waiting for loads, so it takes several rows at once.
  constexpr unsigned rows_per_step = width == 1 ? 4 : max_width / width;
  const auto kept = read<std::uint32_t>(coded);
  plane_reader<Lanes> planes[width];  // NOLINT(modernize-avoid-c-arrays)
  unsigned start = planes_offset(width, kept);
  CUFERRY_UNROLL
  for (unsigned plane = 0; plane < width; ++plane) {
    const auto header = read<plane_header>(coded + header_bytes(plane));
    planes[plane] = {header, start, start + codes_offset(rows_of(kept))};
    start += plane_bytes(header, kept);
  }

  const bool is_aligned = address_of(plain) % width == 0;
  const std::byte* masks = coded + header_bytes(width);
  unsigned first = 0;
  CUFERRY_NO_UNROLL
  for (unsigned step = 0; step < rows_of(count) / rows_per_step; ++step) {
    restored_row<Lanes, Element> rows[rows_per_step];  // NOLINT(modernize-avoid-c-arrays)
    CUFERRY_UNROLL
    for (auto& row : rows) {
      row = {kept == count ? ~0U : read<std::uint32_t>(masks), first, {}};
      masks += mask_bytes;
      first += count_bits(row.mask);
    }
    CUFERRY_UNROLL
    for (unsigned plane = 0; plane < width; ++plane) planes[plane].fill(rows, plane, coded);
    CUFERRY_UNROLL
    for (auto& row : rows) {
      row.write_to(plain, is_float, is_aligned);
      plain += row_size * sizeof(Element);
    }
  }
}

/// Restores a tile that an `encoder` has emitted. `coded` is aligned for a `word`, and
/// `tile_bytes` of it may be read.
template <class Lanes>
CUFERRY_HOST_DEVICE void decode(std::byte* plain, const std::byte* coded, element_format format) {
  if (format.width == 1) decode_elements<Lanes, std::uint8_t>(plain, coded, format.is_float);
  if (format.width == 2) decode_elements<Lanes, std::uint16_t>(plain, coded, format.is_float);
  if (format.width == 4) decode_elements<Lanes, std::uint32_t>(plain, coded, format.is_float);
  if (format.width == 8) decode_elements<Lanes, std::uint64_t>(plain, coded, format.is_float);
}

}  // namespace tiles
CUFERRY_DETAIL_END
