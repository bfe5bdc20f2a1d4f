#pragma once

// The blocking file calls.

#include <cuferry/detail/disk/atomic_replace.hpp>
#include <cuferry/detail/disk/cache_view.hpp>
#include <cuferry/detail/disk/file_order.hpp>
#include <cuferry/detail/disk/open_file.hpp>
#include <cuferry/detail/dispatch/pumped_path.hpp>
#include <cuferry/detail/file/io_threads.hpp>
#include <cuferry/detail/file/layout.hpp>
#include <cuferry/detail/file/windows.hpp>
#include <cuferry/detail/file/writer.hpp>
#include <cuferry/detail/machine/memory_budget.hpp>
#include <cuferry/file_types.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

CUFERRY_DETAIL_BEGIN

/// Moves a blocking call's entries between a file and memory through a ring of staging slots, a
/// group of the file's windows in each slot. The calling thread enqueues the copies to or from the
/// device, while I/O threads read or write the file and copy the entries that are in host memory.
class staged_windows {
 public:
  staged_windows(const call_options& options, const file_layout& layout, std::size_t max_slot,
                 std::size_t bridged)
      : options_(options),
        layout_(layout),
        ring_(options, layout.devices, layout.bytes, slot_bytes(layout.bytes, max_slot),
              page_size()),
        windows_(plan_windows(layout.entries, ring_.slot_size(), bridged)) {}

  /// Calls `move(buffer, window)`, which reads or writes the file, for each window on up to
  /// `threads` threads. An upload reads a window before copying it to the device; a download writes
  /// it after copying it from the device. Call it only once.
  template <class Move>
  void run(direction way, std::size_t threads, const file_options& settings, const Move& move) {
    const bool upload = way == direction::upload;
    for (std::size_t next = 0; next < windows_.size(); next = groups_.back().end()) {
      groups_.emplace_back(windows_, next, ring_.slot_size(), windows_per_task(windows_.size()),
                           upload);
    }
    link_stage link(options_, ring_, [&](std::size_t i, std::vector<segment>& pieces) {
      for_each_window(i, [&](const window& stretch, std::byte* buffer) {
        layout_.list(stretch, buffer, way, false, pieces);
      });
    });
    threads = std::min({threads, ring_.count(), groups_.size()});
    io_threads disk(groups_.size() > 1 ? threads : 0, ring_.count(), [&](std::size_t i) {
      for_each_window(i, [&](const window& stretch, std::byte* buffer) {
        if (upload) move(buffer, stretch);
        copy_host_parts(stretch, buffer, way);
        if (!upload) move(buffer, stretch);
      });
    });
    std::uint64_t done = 0;
    const auto report = [&](std::size_t i) {
      for_each_window(i, [&](const window& stretch, std::byte*) { done += stretch.payload; });
      if (settings.progress) settings.progress(done, layout_.bytes);
    };
    if (upload) {
      pump(groups_.size(), ring_.count(), disk, link, report);
    } else {
      pump(groups_.size(), ring_.count(), link, disk, report);
    }
    if (windows_.empty() && settings.progress) settings.progress(done, done);
  }

  [[nodiscard]] std::size_t cpus() const { return ring_.engine->host->workers.resources().threads; }

 private:
  /// Calls `visit(window, buffer)` for the windows of the group with that number.
  template <class Visit>
  void for_each_window(std::size_t number, const Visit& visit) const {
    const window_group& group = groups_[number];
    for (std::size_t i = 0; i < group.starts.size(); ++i) {
      visit(windows_[group.first + i], ring_[number] + group.starts[i]);
    }
  }

  /// Copies between a window's `buffer` and the entries that are in host memory. In a download it
  /// also zeroes the gaps between entries, where the slot still holds other transfers' bytes.
  void copy_host_parts(const window& stretch, std::byte* buffer, direction way) const {
    if (way == direction::download) layout_.clear_gaps(stretch, buffer);
    for_each_part(layout_.entries, stretch, [&](const file_part& part) {
      std::byte* const staged = buffer + (part.offset - stretch.offset);
      if (!part.on_host) return;
      if (way == direction::upload) {
        std::memcpy(part.data, staged, part.bytes);
      } else {
        std::memcpy(staged, part.data, part.bytes);
      }
    });
  }

  const call_options& options_;
  const file_layout& layout_;
  slot_ring ring_;
  std::vector<window> windows_;
  std::vector<window_group> groups_;
};

inline file_ranges ranges_of(const file_layout& layout) {
  file_ranges ranges;
  for (const file_part& entry : layout.entries) ranges.add(entry.offset, entry.end());
  return ranges;
}

/// Takes a ticket that orders a load after the earlier saves that replace the file at its path.
/// Returns null for a descriptor, which keeps its file whatever happens to the name.
inline std::unique_ptr<file_ticket> ticket_at_path(const file_label& label, const file_ref& name) {
  if (name.path() == nullptr) return nullptr;
  auto region = replacement::region_of(label, *name.path());
  if (!region) return nullptr;
  return std::make_unique<file_ticket>(label, std::move(*region), file_access::load);
}

inline void read_entries(const call_options& options, const file_ref& name,
                         const file_layout& layout, const file_options& settings) {
  const file_label label = label_of(options.name, name);
  const std::unique_ptr<file_ticket> at_path = ticket_at_path(label, name);
  // Taking the slots waits for the stream. That comes before opening the file, because the stream's
  // earlier work may be what writes the file.
  std::optional<staged_windows> staged(std::in_place, options, layout, tuning::max_read_slot,
                                       tuning::max_bridged_gap);
  const auto wait_for = [&](const file_ticket& ticket) {
    // The slots are given back before waiting for an earlier save, which can take long and may
    // itself need the staging memory.
    if (!ticket.has_come()) staged.reset();
    ticket.wait();
  };
  if (at_path) wait_for(*at_path);
  open_file file = open_file::of(label, name, O_RDONLY);
  const file_ticket in_file(label, {file.status(), ranges_of(layout)}, file_access::load);
  wait_for(in_file);
  if (!staged) staged.emplace(options, layout, tuning::max_read_slot, tuning::max_bridged_gap);

  const std::uint64_t size = file.size();
  if (file.is_regular() && size < layout.end) file.fail_as_short(size, layout.end);

  // A file that fits stays in the page cache, which makes its next load many times as fast.
  const bool is_large = layout.bytes >= tuning::min_direct_io;
  if (settings.direct_io && is_large && size > room_in_page_cache() / 4 * 3) file.allow_direct();
  std::optional<cache_view> cache;
  // On tmpfs, fetching a hole would fill it.
  if (file.is_direct() || (is_large && file.is_regular() && !file.is_sparse()))
    cache.emplace(file.get(), layout.end);
  staged->run(direction::upload, std::max(staged->cpus() - 1, tuning::min_read_threads), settings,
              [&](std::byte* buffer, const window& part) {
                const bool is_missing = cache && !cache->holds_most_of(part.offset, part.bytes);
                if (is_missing && !file.is_direct() && part.bytes >= huge_page / 2) {
                  cache->fetch(part.offset, part.bytes);
                }
                file.read(buffer, part.offset, part.bytes, is_missing);
              });
}

inline save_request request_for(const file_layout& layout, const file_options& settings,
                                call_mode mode) {
  // Direct I/O is used only with a sync. Without one, the page cache takes the bytes sooner than
  // the disk would.
  const bool direct = settings.direct_io && settings.sync && layout.bytes >= tuning::min_direct_io;
  return {ranges_of(layout), layout.end, layout.bytes,
          settings.sync,     direct,     mode == call_mode::blocking};
}

/// How many threads should write the file. Writes through the page cache take turns on one file, so
/// only direct writes gain from many threads.
inline std::size_t write_threads(const file_writer& file) {
  return file.is_direct() ? tuning::direct_write_threads : 2;
}

/// The longest gap between two entries that one write may fill with zeros. A file that is written
/// in place must keep its bytes between the entries.
inline std::size_t bridged_gap(const file_writer& file) {
  return file.replaces() ? tuning::max_bridged_gap : 0;
}

inline void write_entries(const call_options& options, const file_ref& name,
                          const file_layout& layout, const file_options& settings) {
  file_writer file(label_of(options.name, name), name,
                   request_for(layout, settings, call_mode::blocking));
  // This can wait for an earlier save, so it comes before taking any staging memory.
  file.begin();
  staged_windows(options, layout, tuning::max_write_slot, bridged_gap(file))
      .run(direction::download, write_threads(file), settings,
           [&](const std::byte* buffer, const window& part) {
             file.write(buffer, part.offset, part.bytes);
           });
  file.commit();
}

CUFERRY_DETAIL_END
