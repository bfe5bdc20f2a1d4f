#pragma once

#include <cuferry/core/version.hpp>

#include <cstddef>
#include <iterator>
#include <map>
#include <set>
#include <utility>

CUFERRY_NAMESPACE_BEGIN
namespace detail {

/// Hands out ranges of blocks that it doesn't own, best fit, and never one across two blocks.
/// Giving a range back can't fail. Not thread-safe.
class range_allocator {
 public:
  CUFERRY_COLD void add_block(std::byte* data, std::size_t bytes) { add_free(data, bytes, true); }

  /// Takes a block out if all of it is free, and tells whether it did.
  bool remove_block(std::byte* data, std::size_t bytes) noexcept {
    if (free_.erase({bytes, data}) == 0) return false;
    ranges_.erase(data);
    return true;
  }

  /// Null if no free range is long enough.
  std::byte* take(std::size_t bytes) {
    const auto fit = free_.lower_bound({bytes, nullptr});
    if (fit == free_.end()) return nullptr;
    const auto [length, data] = *fit;
    if (length > bytes) add_free(data + bytes, length - bytes, false);
    range& taken = ranges_.find(data)->second;
    taken.bytes = bytes;
    taken.entry = free_.extract(fit);
    return data;
  }

  void give_back(std::byte* data) noexcept {
    auto freed = ranges_.find(data);
    by_size::node_type entry = std::move(freed->second.entry);
    const auto absorb = [&](by_address::iterator left, by_address::iterator right) {
      const auto neighbour = left == freed ? right : left;
      if (right->second.starts_block || neighbour->second.entry) return;
      free_.erase({neighbour->second.bytes, neighbour->first});
      left->second.bytes += right->second.bytes;
      ranges_.erase(right);
      freed = left;
    };
    if (std::next(freed) != ranges_.end()) absorb(freed, std::next(freed));
    if (freed != ranges_.begin()) absorb(std::prev(freed), freed);
    entry.value() = {freed->second.bytes, freed->first};
    free_.insert(std::move(entry));
  }

 private:
  using by_size = std::set<std::pair<std::size_t, std::byte*>>;

  struct range {
    std::size_t bytes;
    bool starts_block;
    by_size::node_type entry;  // Its place in `free_`, kept here while it is taken.
  };
  using by_address = std::map<std::byte*, range>;

  /// Changes nothing if it throws.
  void add_free(std::byte* data, std::size_t bytes, bool starts_block) {
    by_size::node_type entry = free_.extract(free_.emplace(bytes, data).first);
    ranges_.emplace(data, range{bytes, starts_block, {}});
    free_.insert(std::move(entry));
  }

  by_address ranges_;
  by_size free_;
};

}  // namespace detail
CUFERRY_NAMESPACE_END
