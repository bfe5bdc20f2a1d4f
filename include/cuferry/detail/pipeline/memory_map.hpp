#pragma once

#include <cuferry/detail/cuda/pinned_region.hpp>
#include <cuferry/detail/cuda/pointer.hpp>
#include <cuferry/detail/host/mappings.hpp>
#include <cuferry/detail/host/pages.hpp>
#include <cuferry/detail/plan/tuning.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

CUFERRY_NAMESPACE_BEGIN
namespace detail {

/// What one call has learnt about the memory of its many pieces. Its context must be current.
///
/// The driver tells the bounds of the memory that it knows, but not of pageable memory. There the
/// answer holds for the whole mapping, in that all of it is the CPU's to copy. A small piece that
/// is pinned within it just gets staged like the rest.
class memory_map {
 public:
  struct entry {
    address_range valid;  ///< For the pieces that start here.
    allocation found;
    /// How far the device's addresses are from the host's. Empty if kernels can't reach it.
    std::optional<std::uintptr_t> alias_shift = 0;
  };

  explicit memory_map(std::size_t pieces)
      : reads_mappings_(pieces >= tuning::min_pieces_for_mappings) {}

  /// Makes `last` the entry for a piece, unless it is already. `on_host` is the caller's word.
  void find(entry& last, const void* data, std::size_t bytes, bool on_host = false) {
    // A large piece is worth a query, in case it is pinned.
    const bool small = bytes < tuning::min_dma_part;
    if (last.valid.contains(address_of(data)) && (small || is_known(last))) return;
    last = search(data, small, on_host);
  }

 private:
  static bool is_known(const entry& each) { return each.found.kind != memory_kind::pageable; }

  /// For entries in order.
  static auto first_ending_after(std::vector<entry>& entries, std::uintptr_t address) {
    return std::partition_point(entries.begin(), entries.end(),
                                [&](const entry& each) { return each.valid.end <= address; });
  }

  entry search(const void* data, bool small, bool on_host) {
    const std::uintptr_t address = address_of(data);
    const auto known = first_ending_after(known_, address);
    if (known != known_.end() && known->valid.contains(address)) return *known;
    if (small) {
      if (on_host && pageable_queries_ > 0) return {{address, address + 1}, {}};
      const auto around = first_ending_after(pageable_, address);
      if (around != pageable_.end() && around->valid.contains(address)) return *around;
    }

    const allocation found = allocation_at(data);
    entry learnt{found.range, found};
    if (!is_known(learnt)) return learn_pageable(address);
    if (found.kind == memory_kind::pinned) {
      learnt.alias_shift =
          is_mapped(data) ? std::optional(address_of(device_alias(data)) - address) : std::nullopt;
    } else if (found.kind == memory_kind::device) {
      const address_range backing = backing_at(data);
      learnt.valid = {std::max(found.range.start, backing.start),
                      std::min(found.range.end, backing.end)};
    }
    if (!learnt.valid.contains(address) || learnt.valid.start > learnt.valid.end) learnt.valid = {};
    if (learnt.valid.end != 0 && known_.size() < tuning::max_known_ranges) {
      known_.insert(known, learnt);
    }
    return learnt;
  }

  entry learn_pageable(std::uintptr_t address) {
    if (++pageable_queries_ == tuning::pageable_queries_before_mappings && reads_mappings_) {
      for (const address_range& each : readable_mappings()) mappings_.push_back({each, {}});
    }
    const auto around = first_ending_after(mappings_, address);
    if (around == mappings_.end() || !around->valid.contains(address)) {
      const std::uintptr_t page = round_down(address, page_size());
      return {{page, page + page_size()}, {}};
    }
    const auto place = first_ending_after(pageable_, address);
    const bool is_new = place == pageable_.end() || !place->valid.contains(address);
    if (is_new && pageable_.size() < tuning::max_known_ranges) pageable_.insert(place, *around);
    return *around;
  }

  bool reads_mappings_;
  std::size_t pageable_queries_ = 0;
  std::vector<entry> known_;     // To the driver.
  std::vector<entry> mappings_;  // All of the process's.
  std::vector<entry> pageable_;  // Those in which the driver has found pageable memory.
};

}  // namespace detail
CUFERRY_NAMESPACE_END
