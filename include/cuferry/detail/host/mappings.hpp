#pragma once

#include <cuferry/core/arithmetic.hpp>

#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <string>
#include <vector>

CUFERRY_NAMESPACE_BEGIN
namespace detail {

/// The process's readable mappings, in order. None if the system doesn't tell.
inline std::vector<address_range> readable_mappings() {
  std::vector<address_range> mappings;
  std::ifstream maps("/proc/self/maps");
  // Each line starts as in "7f00-7f80 r".
  for (std::string line; std::getline(maps, line);) {
    char* next = line.data();
    const std::uintptr_t start = std::strtoull(next, &next, 16);
    if (*next != '-') continue;
    const std::uintptr_t end = std::strtoull(next + 1, &next, 16);
    if (next[0] == ' ' && next[1] == 'r') mappings.push_back({start, end});
  }
  return mappings;
}

}  // namespace detail
CUFERRY_NAMESPACE_END
