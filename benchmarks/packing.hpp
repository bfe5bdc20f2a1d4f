#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "copies.hpp"

namespace bench {

/// On eight threads, packs the rows that `indices` pick for an upload, or unpacks them after a
/// download.
void pack_rows(way towards, std::byte* table, std::byte* packed, std::size_t width,
               const std::vector<std::int64_t>& indices);

}  // namespace bench
