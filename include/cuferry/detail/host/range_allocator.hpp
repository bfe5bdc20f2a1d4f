#pragma once

#include <cuferry/core/version.hpp>

#include <algorithm>
#include <cstddef>
#include <vector>

CUFERRY_NAMESPACE_BEGIN
namespace detail {

/// Hands out ranges of blocks that it doesn't own, first fit, and never one across two blocks.
/// Giving a range back can't fail. Not thread-safe.
class range_allocator {
 public:
  void add_block(std::byte* data, std::size_t bytes) {
    ranges_.push_back({data, bytes, data, true});
  }

  /// Null if no free range is long enough.
  std::byte* take(std::size_t bytes) {
    auto fit = std::find_if(ranges_.begin(), ranges_.end(),
                            [&](const range& r) { return r.free && r.bytes >= bytes; });
    if (fit == ranges_.end()) return nullptr;
    if (fit->bytes > bytes) {
      fit = ranges_.insert(fit + 1, {fit->data + bytes, fit->bytes - bytes, fit->block, true}) - 1;
      fit->bytes = bytes;
    }
    fit->free = false;
    return fit->data;
  }

  void give_back(const std::byte* data) noexcept {
    const auto index =
        static_cast<std::size_t>(std::find_if(ranges_.begin(), ranges_.end(),
                                              [&](const range& r) { return r.data == data; }) -
                                 ranges_.begin());
    ranges_[index].free = true;
    merge_with_next(index);
    if (index > 0) merge_with_next(index - 1);
  }

 private:
  struct range {
    std::byte* data;
    std::size_t bytes;
    std::byte* block;
    bool free;
  };

  void merge_with_next(std::size_t index) noexcept {
    const auto left = ranges_.begin() + static_cast<std::ptrdiff_t>(index);
    const auto right = left + 1;
    if (right == ranges_.end() || !left->free || !right->free || left->block != right->block)
      return;
    left->bytes += right->bytes;
    ranges_.erase(right);
  }

  std::vector<range> ranges_;  // Block by block, each in address order.
};

}  // namespace detail
CUFERRY_NAMESPACE_END
