#pragma once

#include <cuferry/detail/tiles/format.hpp>
#include <cuferry/detail/tiles/lanes.hpp>

#include <cstddef>
#include <cstdint>

CUFERRY_DETAIL_BEGIN
namespace tiles {

/// Reads one plane of a compressed tile from start to end.
template <class Lanes>
struct plane_reader {
  using row_bytes = typename Lanes::template values<unsigned>;

  /// Gives the plane's bytes from `first` on to the lanes of `mask`, one each. What the other lanes
  /// get has no meaning.
  CUFERRY_HOST_DEVICE row_bytes next(const std::byte* coded, unsigned first, std::uint32_t mask) {
    row_bytes bytes{};
    if (header.kind != plane_kind::narrow) {
      Lanes::each([&](unsigned lane) {
        bytes[lane] = header.kind == plane_kind::raw && has_lane(mask, lane)
                          ? static_cast<unsigned>(coded[start + first + rank_in(mask, lane)])
                          : header.base;
      });
      return bytes;
    }
    const std::uint32_t escaped = Lanes::ballot([&](unsigned lane) {
      if (!has_lane(mask, lane)) return false;
      const unsigned element = first + rank_in(mask, lane);
      const std::byte* const masks = coded + (start + codes_offset(element / row_size));
      unsigned code = 0;
      for (std::size_t bit = 0; bit < code_bits; ++bit) {
        code |= (read<std::uint32_t>(masks + bit * mask_bytes) >> element % row_size & 1U) << bit;
      }
      bytes[lane] = (header.base + code) & 0xFFU;
      return code == escape_code;
    });
    Lanes::each([&](unsigned lane) {
      if (!has_lane(escaped, lane)) return;
      bytes[lane] = static_cast<unsigned>(coded[next_escape + rank_in(escaped, lane)]);
    });
    next_escape += count_bits(escaped);
    return bytes;
  }

  plane_header header;
  // These two count from the start of the tile.
  unsigned start;
  unsigned next_escape;
};

template <class Element>
CUFERRY_HOST_DEVICE void write_at_any_alignment(std::byte* to, Element value) {
  if (address_of(to) % sizeof value == 0) {
    write(to, value);
    return;
  }
  CUFERRY_NO_UNROLL
  for (unsigned i = 0; i < sizeof value; ++i) to[i] = static_cast<std::byte>(value >> 8 * i);
}

template <class Lanes, class Element>
CUFERRY_HOST_DEVICE void decode_elements(std::byte* plain, const std::byte* coded, bool is_float) {
  constexpr unsigned width = sizeof(Element);
  constexpr unsigned count = tile_bytes / width;
  const auto kept = read<std::uint32_t>(coded);
  plane_reader<Lanes> planes[width];  // NOLINT(modernize-avoid-c-arrays)
  unsigned start = planes_offset(width, kept);
  CUFERRY_UNROLL
  for (unsigned plane = 0; plane < width; ++plane) {
    const auto header = read<plane_header>(coded + header_bytes(plane));
    planes[plane] = {header, start, start + codes_offset(rows_of(kept))};
    start += plane_bytes(header, kept);
  }

  unsigned first = 0;
  CUFERRY_NO_UNROLL
  for (unsigned row = 0; row < rows_of(count); ++row) {
    const std::uint32_t mask =
        kept == count ? ~0U : read<std::uint32_t>(coded + (header_bytes(width) + row * mask_bytes));
    typename Lanes::template values<Element> elements{};
    CUFERRY_UNROLL
    for (unsigned plane = 0; plane < width; ++plane) {
      auto bytes = planes[plane].next(coded, first, mask);
      Lanes::each([&](unsigned lane) {
        elements[lane] |= static_cast<Element>(static_cast<Element>(bytes[lane]) << 8 * plane);
      });
    }
    Lanes::each([&](unsigned lane) {
      Element value = has_lane(mask, lane) ? elements[lane] : Element{0};
      if (is_float) value = static_cast<Element>(value >> 1 | value << (8 * width - 1));
      write_at_any_alignment(plain + (row * row_size + lane) * sizeof(Element), value);
    });
    first += count_bits(mask);
  }
}

/// Restores a tile that an `encoder` has emitted. `coded` is aligned for a `word`.
template <class Lanes>
CUFERRY_HOST_DEVICE void decode(std::byte* plain, const std::byte* coded, element_format format) {
  if (format.width == 1) decode_elements<Lanes, std::uint8_t>(plain, coded, format.is_float);
  if (format.width == 2) decode_elements<Lanes, std::uint16_t>(plain, coded, format.is_float);
  if (format.width == 4) decode_elements<Lanes, std::uint32_t>(plain, coded, format.is_float);
  if (format.width == 8) decode_elements<Lanes, std::uint64_t>(plain, coded, format.is_float);
}

}  // namespace tiles
CUFERRY_DETAIL_END
