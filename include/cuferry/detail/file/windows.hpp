#pragma once

// Cuts a file transfer into windows, each of which is one read or write.

#include <cuferry/detail/common/arithmetic.hpp>
#include <cuferry/detail/common/copy_types.hpp>
#include <cuferry/detail/common/tuning.hpp>
#include <cuferry/detail/os/pages.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

CUFERRY_DETAIL_BEGIN

/// Memory and its place in the file: an entry of a file call, or a part of one. It is never empty.
struct file_part {
  std::byte* data;
  std::uint64_t offset;
  std::size_t bytes;
  bool on_host;

  [[nodiscard]] std::uint64_t end() const { return offset + bytes; }
};

/// A stretch of the file that one read or write moves.
struct window {
  std::uint64_t offset;
  std::size_t bytes;
  std::size_t first;    ///< The index of the first entry that has a part in the window.
  std::size_t last;     ///< The index of the last such entry.
  std::size_t payload;  ///< The bytes of those parts, without the gaps between them.

  [[nodiscard]] std::uint64_t end() const { return offset + bytes; }
};

/// Covers `entries`, which are in order of offset, with windows. No window crosses a multiple of
/// `size`. Two entries share a window if the gap between them is at most `bridged` bytes, but never
/// if they overlap.
inline std::vector<window> plan_windows(const std::vector<file_part>& entries, std::size_t size,
                                        std::size_t bridged) {
  std::vector<window> windows;
  for (std::size_t i = 0; i < entries.size(); ++i) {
    for (std::uint64_t at = entries[i].offset; at < entries[i].end();) {
      const bool joins = !windows.empty() && at >= windows.back().end() &&
                         at - windows.back().end() <= bridged &&
                         at / size == windows.back().offset / size;
      window& open = joins ? windows.back() : windows.emplace_back(window{at, 0, i, i, 0});
      const std::size_t bytes = std::min(entries[i].end() - at, size - at % size);
      at += bytes;
      open.bytes = at - open.offset;
      open.last = i;
      open.payload += bytes;
    }
  }
  return windows;
}

/// Successive windows that share a buffer. Each starts as far past a page boundary there as it does
/// in the file, which direct I/O needs.
struct window_group {
  /// Takes as many windows from `from` on as fit into `most_bytes`, up to `most`, and at least one.
  /// With `own_pages`, no two share a page, since a direct read overwrites all of each that it
  /// touches.
  window_group(const std::vector<window>& windows, std::size_t from, std::size_t most_bytes,
               std::size_t most = SIZE_MAX, bool own_pages = false)
      : first(from) {
    for (std::size_t i = first; i < windows.size() && starts.size() < most; ++i) {
      const std::size_t free = own_pages ? round_up(bytes, page_size()) : bytes;
      const std::size_t start = free + (windows[i].offset - free) % page_size();
      if (i > first && start + windows[i].bytes > most_bytes) break;
      starts.push_back(start);
      bytes = start + windows[i].bytes;
    }
  }

  [[nodiscard]] std::size_t end() const { return first + starts.size(); }

  std::size_t first;
  std::vector<std::size_t> starts;
  std::size_t bytes = 0;
};

/// How many of `count` windows one I/O task may take. Handing a task over costs far more than a
/// short read or write, but a disk needs enough tasks to keep several in flight.
inline std::size_t windows_per_task(std::size_t count) {
  return 1 + count / tuning::least_io_tasks;
}

/// Calls `visit(part)` with the part of each entry that lies in the window.
template <class Visit>
void for_each_part(const std::vector<file_part>& entries, const window& stretch,
                   const Visit& visit) {
  for (std::size_t i = stretch.first; i <= stretch.last; ++i) {
    const file_part& entry = entries[i];
    const std::uint64_t start = std::max(entry.offset, stretch.offset);
    visit(file_part{entry.data + (start - entry.offset), start,
                    std::min(entry.end(), stretch.end()) - start, entry.on_host});
  }
}

CUFERRY_DETAIL_END
