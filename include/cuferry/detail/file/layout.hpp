#pragma once

#include <cuferry/types.h>
#include <cuferry/detail/call/context.hpp>
#include <cuferry/detail/file/windows.hpp>
#include <cuferry/detail/shapes/validate.hpp>
#include <cuferry/file_types.hpp>
#include <cuferry/segment.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

CUFERRY_DETAIL_BEGIN

/// A file call's entries, checked, looked up and in order of offset.
struct file_layout {
  /// In a download the entries are written to the file, so they must not overlap there.
  file_layout(const char* call, const cuferry_file_entry* given, std::size_t count, direction way) {
    process::refuse_forked_child();
    entries.reserve(count);
    for (std::size_t i = 0; i < count; ++i) {
      if (given[i].bytes == 0) continue;
      add(call, given[i],
          [&] { return count > 1 ? text("memory of entry %zu", i) : std::string("memory"); });
    }
    std::sort(entries.begin(), entries.end(),
              [](const file_part& a, const file_part& b) { return a.offset < b.offset; });
    for (std::size_t i = 1; way == direction::download && i < entries.size(); ++i) {
      if (entries[i].offset >= entries[i - 1].end()) continue;
      reject(call, "the entries at offsets " + std::to_string(entries[i - 1].offset) + " and " +
                       std::to_string(entries[i].offset) + " overlap in the file");
    }
  }

  /// Appends to `pieces` the copies between a window's `buffer` and the entries' memory. It lists
  /// only the entries in host memory if `on_host` is set, and only the others if not.
  void list(const window& stretch, std::byte* buffer, direction way, bool on_host,
            std::vector<segment>& pieces) const {
    for_each_part(entries, stretch, [&](const file_part& part) {
      if (part.on_host != on_host) return;
      std::byte* const staged = buffer + (part.offset - stretch.offset);
      pieces.push_back(way == direction::upload ? segment{part.data, staged, part.bytes}
                                                : segment{staged, part.data, part.bytes});
    });
  }

  /// Zeroes what lies between the entries in a window's `buffer`, which may hold other bytes.
  void clear_gaps(const window& stretch, std::byte* buffer) const {
    std::uint64_t next = stretch.offset;
    for_each_part(entries, stretch, [&](const file_part& part) {
      std::fill_n(buffer + (next - stretch.offset), part.offset - next, std::byte{});
      next = part.end();
    });
  }

  std::vector<file_part> entries;
  std::uint64_t bytes = 0;
  std::uint64_t end = 0;  ///< The highest offset at which an entry ends.
  device_set devices;

 private:
  /// `name()` tells how an error names the entry.
  template <class Name>
  void add(const char* call, const cuferry_file_entry& entry, const Name& name) {
    const auto [data, offset, size] = entry;
    if (!is_valid_side(data, size)) reject(call, fault_of_side(name().c_str(), data, size));
    bytes += size;
    if (offset > INT64_MAX - size || bytes > INT64_MAX) {
      reject(call, "the " + name() + ", at offset " + std::to_string(offset) +
                       ", ends past the largest possible file");
    }
    // Entries often lie in one allocation, and then need only one look-up. That can't be said of
    // the virtual memory API's, which may have holes.
    const bool is_known = last_.owner != nullptr && last_.range.contains(address_of(data));
    if (!is_known) last_ = allocation_at(data);
    const memory_info found = inspect_in(last_, data, size);
    if (overruns_allocation(found)) reject_overrun(call, name(), found);
    devices.add(found.device);
    end = std::max(end, offset + size);
    entries.push_back(
        {pointer_to(address_of(data)), offset, size, side_kind(found) != memory_kind::device});
  }

  allocation last_;
};

CUFERRY_DETAIL_END
