#pragma once

#include <cuferry/detail/common/arithmetic.hpp>
#include <cuferry/detail/machine/small_file.hpp>

#include <cstdint>
#include <cstdlib>
#include <vector>

CUFERRY_DETAIL_BEGIN

/// Calls `use(range, writable)` for the process's readable mappings, in order. It stops after about
/// `enough` bytes of the system's list.
template <class Use>
void for_each_readable_mapping(const Use& use, std::size_t enough = SIZE_MAX) {
  // Each line starts as in "7f00-7f80 rw".
  const auto parse = [&](char* next) {
    const std::uintptr_t start = std::strtoull(next, &next, 16);
    if (*next != '-') return;
    const std::uintptr_t end = std::strtoull(next + 1, &next, 16);
    if (next[0] == ' ' && next[1] == 'r') use(address_range{start, end}, next[2] == 'w');
  };
  for_each_line("/proc/self/maps", parse, enough);
}

/// None if the system doesn't tell.
inline std::vector<address_range> readable_mappings(std::size_t enough = SIZE_MAX) {
  std::vector<address_range> mappings;
  for_each_readable_mapping([&](address_range each, bool) { mappings.push_back(each); }, enough);
  return mappings;
}

/// Whether none of a range can be written.
inline bool is_read_only(address_range range) {
  std::uintptr_t covered = range.start;
  for_each_readable_mapping([&](address_range each, bool writable) {
    if (!writable && each.contains(covered)) covered = each.end;
  });
  return covered >= range.end;
}

CUFERRY_DETAIL_END
