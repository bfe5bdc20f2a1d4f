#pragma once

#include <cuferry/detail/call/context.hpp>
#include <cuferry/detail/common/tuning.hpp>
#include <cuferry/detail/cuda/pointer.hpp>
#include <cuferry/detail/machine/mappings.hpp>
#include <cuferry/detail/os/pages.hpp>
#include <cuferry/detail/pinned/region.hpp>
#include <cuferry/detail/shapes/piece_list.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

CUFERRY_DETAIL_BEGIN

/// Remembers what one batch call has learnt about the memory of its pieces, so that it need not ask
/// the driver about each piece. Only the calling thread uses it.
///
/// The driver tells the bounds of the memory that it knows, but not of pageable memory. So one
/// pageable address is taken to stand for its whole mapping in the process, all of which the CPU
/// can copy. A small piece that is pinned within such a mapping just gets staged like the rest.
class pointer_cache {
 public:
  struct region {
    address_range starts;  ///< The region describes the pieces that start in this range.
    /// A piece that ends after this address overruns the region.
    std::uintptr_t end = UINTPTR_MAX;
    side_class category{memory_kind::pageable, reach::kernel};
    /// Added to a pinned address, it gives the device's address for the same memory.
    std::uintptr_t alias_shift = 0;
    /// The end of the whole allocation, if `end` is only the end of the mappings checked so far.
    std::uintptr_t unchecked_end = 0;

    [[nodiscard]] bool is_pageable() const { return category.kind == memory_kind::pageable; }

    [[nodiscard]] side_class category_of(const void* data, std::size_t bytes) const {
      if (bytes <= end - address_of(data)) return category;
      if (category.kind == memory_kind::pinned) return {memory_kind::pageable, reach::kernel};
      return {category.kind, reach::driver};
    }
  };

  pointer_cache(const call_context& call, std::size_t pieces) : call_(call), pieces_(pieces) {}

  /// Sets `last` to the region of a piece, unless `last` already describes it. `on_host` says that
  /// the caller's `cudaMemcpyKind` puts this side of every piece on the host. One pageable answer
  /// then serves for all further small pieces.
  void find(region& last, const void* data, std::size_t bytes, bool on_host = false) {
    // A large piece is worth a query, in case it is pinned.
    const bool small = bytes < tuning::large_piece;
    if (!last.starts.contains(address_of(data)) || (!small && last.is_pageable())) {
      move_to(last, data, small, on_host);
    }
    if (last.end < last.unchecked_end && bytes > last.end - address_of(data)) {
      extend(last, data, bytes);
    }
  }

  /// The devices that hold any of the memory that has been looked up.
  [[nodiscard]] const device_set& devices() const { return devices_; }

 private:
  /// Up to `tuning::max_known_regions` regions, in order of address.
  class region_set {
   public:
    [[nodiscard]] const region* find(std::uintptr_t address) const {
      const auto found = first_ending_after(address);
      return found != regions_.end() && found->starts.contains(address) ? &*found : nullptr;
    }

    void add(const region& learnt) {
      if (regions_.size() == tuning::max_known_regions) return;
      regions_.insert(first_ending_after(learnt.starts.start), learnt);
    }

   private:
    [[nodiscard]] std::vector<region>::const_iterator first_ending_after(
        std::uintptr_t address) const {
      return std::partition_point(regions_.begin(), regions_.end(),
                                  [&](const region& each) { return each.starts.end <= address; });
    }

    std::vector<region> regions_;
  };

  /// Out of line, so that `find` is small enough to be inlined.
  CUFERRY_OUT_OF_LINE void move_to(region& last, const void* data, bool small, bool on_host) {
    last = search(data, small);
    if (on_host && last.is_pageable()) last.starts = {0, UINTPTR_MAX};
  }

  /// Moves `last.end` forward for a piece that runs on into the allocation's next mappings, as far
  /// as those are writable.
  CUFERRY_OUT_OF_LINE static void extend(region& last, const void* data, std::size_t bytes) {
    const std::uintptr_t end =
        address_of(data) + std::min(bytes, last.unchecked_end - address_of(data));
    last.end = std::min(last.unchecked_end, accessible_until({last.end, end}, access_right::write));
  }

  region search(const void* data, bool small) {
    const std::uintptr_t address = address_of(data);
    if (const region* const known = known_.find(address)) return *known;
    const region* const pageable = pageable_.find(address);
    if (small && pageable != nullptr) return *pageable;

    const allocation found = allocation_at(data);
    if (found.kind != memory_kind::pageable) return learn(found, data);
    return pageable != nullptr ? *pageable : learn_pageable(address);
  }

  region learn(const allocation& found, const void* data) {
    const memory_info side = found.describe(data, 1);
    devices_.add(found.device);
    region learnt{found.range, found.range.end, {found.kind, reach::driver}};
    if (call_.is_local(side)) {
      const bool reachable =
          found.kind != memory_kind::managed && call_.kernel_reaches(side, access_right::write);
      learnt.category.by = reachable ? reach::kernel : reach::dma;
    }
    if (found.kind == memory_kind::pinned && learnt.category.by == reach::kernel) {
      learnt.alias_shift = address_of(device_alias(data)) - address_of(data);
    }
    if (found.kind != memory_kind::managed) {
      const address_range backing = backing_at(data);
      learnt.starts = {std::max(found.range.start, backing.start),
                       std::min(found.range.end, backing.end)};
      if (learnt.category.by != reach::driver && backing.contains(address_of(data))) {
        learnt.unchecked_end = std::exchange(learnt.end, learnt.starts.end);
      }
    }
    if (address_of(data) < learnt.starts.start || address_of(data) >= learnt.starts.end) {
      // The driver gave no bounds, so the answer is for this piece alone.
      if (!found.range.contains(address_of(data))) learnt.end = UINTPTR_MAX;
      learnt.starts = {};
    } else {
      known_.add(learnt);
    }
    return learnt;
  }

  region learn_pageable(std::uintptr_t address) {
    if (++pageable_queries_ == tuning::pageable_queries_before_mappings &&
        pieces_ >= tuning::min_pieces_for_mappings) {
      mappings_ = readable_mappings(pieces_ * tuning::mapping_bytes_per_piece);
    }
    const auto around =
        std::partition_point(mappings_.begin(), mappings_.end(),
                             [&](const address_range& each) { return each.end <= address; });
    if (around == mappings_.end() || !around->contains(address)) {
      const std::uintptr_t page = round_down(address, page_size());
      return {{page, page + page_size()}};
    }
    pageable_.add({*around});
    return {*around};
  }

  const call_context& call_;
  device_set devices_;
  std::size_t pieces_;
  std::size_t pageable_queries_ = 0;
  std::vector<address_range> mappings_;
  region_set known_;     // The memory that the driver knows.
  region_set pageable_;  // The process's mappings in which pageable memory was found.
};

CUFERRY_DETAIL_END
