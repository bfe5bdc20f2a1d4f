#include "packing.hpp"

#include <cstring>

namespace bench {

void pack_rows(way towards, std::byte* table, std::byte* packed, std::size_t width,
               const std::vector<std::int64_t>& indices) {
#pragma omp parallel for num_threads(8)
  for (std::size_t i = 0; i < indices.size(); ++i) {
    std::byte* const row = table + static_cast<std::size_t>(indices[i]) * width;
    std::byte* const place = packed + i * width;
    towards == way::up ? std::memcpy(place, row, width) : std::memcpy(row, place, width);
  }
}

}  // namespace bench
