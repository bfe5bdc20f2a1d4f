#pragma once

#include <cuferry/detail/common/macros.hpp>

#include <cstddef>
#include <cstdint>
#include <iterator>
#include <map>
#include <set>
#include <utility>

CUFERRY_DETAIL_BEGIN

/// Cuts blocks of memory, which it doesn't own, into ranges. A request gets the smallest free range
/// that fits, and no range spans two blocks. Giving a range back allocates nothing, so it can't
/// fail. The class is not thread-safe; `pinned_heap` calls it under a lock.
class range_allocator {
 public:
  CUFERRY_COLD void add_block(std::byte* data, std::size_t bytes) { add_free(data, bytes, bytes); }

  /// Takes a block out if all of it is free, and tells whether it did.
  bool remove_block(std::byte* data, std::size_t bytes) noexcept {
    if (free_.erase({bytes, data}) == 0) return false;
    ranges_.erase(data);
    return true;
  }

  /// The size of the blocks that have been cut into several ranges. A single small range keeps all
  /// of such a block in use.
  [[nodiscard]] std::size_t split_bytes() const { return split_bytes_; }

  /// Takes a range of at least `bytes`, or returns null if no free range is long enough. A wholly
  /// free block that is larger than `max_split` is not cut: the caller gets all of the block, or
  /// null if that would waste more than half of it.
  std::byte* take(std::size_t bytes, std::size_t max_split = SIZE_MAX) {
    const auto fit = free_.lower_bound({bytes, nullptr});
    if (fit == free_.end()) return nullptr;
    const auto [length, data] = *fit;
    range& taken = ranges_.find(data)->second;
    if (taken.is_whole_block() && length > max_split) {
      if (length / 2 > bytes) return nullptr;
      bytes = length;
    }
    if (length > bytes) {
      add_free(data + bytes, length - bytes, 0);
      if (taken.is_whole_block()) split_bytes_ += length;
    }
    taken.bytes = bytes;
    taken.entry = free_.extract(fit);
    return data;
  }

  void give_back(std::byte* data) noexcept {
    auto freed = ranges_.find(data);
    by_size::node_type entry = std::move(freed->second.entry);
    // Merges the freed range with a neighbour, if that neighbour is free and in the same block.
    const auto absorb = [&](by_address::iterator left, by_address::iterator right) {
      const auto neighbour = left == freed ? right : left;
      if (right->second.block_bytes != 0 || neighbour->second.entry) return;
      free_.erase({neighbour->second.bytes, neighbour->first});
      left->second.bytes += right->second.bytes;
      ranges_.erase(right);
      freed = left;
      if (left->second.is_whole_block()) split_bytes_ -= left->second.bytes;
    };
    if (std::next(freed) != ranges_.end()) absorb(freed, std::next(freed));
    if (freed != ranges_.begin()) absorb(std::prev(freed), freed);
    entry.value() = {freed->second.bytes, freed->first};
    free_.insert(std::move(entry));
  }

 private:
  using by_size = std::set<std::pair<std::size_t, std::byte*>>;

  struct range {
    [[nodiscard]] bool is_whole_block() const { return bytes == block_bytes; }

    std::size_t bytes;
    // The size of the block that starts with this range, or zero if no block starts here.
    std::size_t block_bytes;
    // The range's node from `free_`. It is kept here while the range is taken, so that `give_back`
    // need not allocate one. It is empty while the range is free.
    by_size::node_type entry;
  };
  using by_address = std::map<std::byte*, range>;

  /// Records a new free range. If an allocation throws, both containers stay as they were.
  void add_free(std::byte* data, std::size_t bytes, std::size_t block_bytes) {
    by_size::node_type entry = free_.extract(free_.emplace(bytes, data).first);
    ranges_.emplace(data, range{bytes, block_bytes, {}});
    free_.insert(std::move(entry));
  }

  by_address ranges_;
  by_size free_;
  std::size_t split_bytes_ = 0;
};

CUFERRY_DETAIL_END
