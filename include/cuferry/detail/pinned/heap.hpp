#pragma once

#include <cuferry/detail/os/spin_lock.hpp>
#include <cuferry/detail/pinned/range_allocator.hpp>
#include <cuferry/detail/pinned/region.hpp>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <list>
#include <mutex>
#include <utility>

CUFERRY_DETAIL_BEGIN

/// Blocks of pinned memory up to a capacity, and which ranges of them are taken. Thread-safe.
class pinned_heap {
 public:
  /// Ranges of the two kinds never share a block, so that a small one can't spoil a large block.
  enum size_class : std::size_t { large, small };

  /// Bounds on one request, within the capacity.
  struct limits {
    std::size_t pinned;  ///< The most that may be pinned afterwards.
    std::size_t split;   ///< The most that may be in blocks which several ranges share.
  };
  static constexpr limits unlimited{SIZE_MAX, SIZE_MAX};

  /// Pins in `owner`. If that is no context, or once it is reset, takes that of `device`. A forked
  /// child gets a copy of the `inherited` parts of each block.
  pinned_heap(std::size_t most, int device, const context& owner, parts_in_use inherited)
      : capacity(most), device_(device), inherited_(std::move(inherited)), owner_(owner) {}

  const std::size_t capacity;

  [[nodiscard]] std::size_t pinned() const { return pinned_; }

  context owner() {
    const std::scoped_lock lock(lock_);
    return owner_;
  }

  /// Null if no block has room. It makes no CUDA call.
  std::byte* take(size_class from, std::size_t bytes, limits most = unlimited) {
    const std::scoped_lock lock(lock_);
    return allocators_[from].take(bytes, from == large ? room_to_split(most) : SIZE_MAX);
  }

  /// Whether one more block of that size may be shared by several ranges.
  bool may_split(std::size_t block_bytes, limits most) {
    const std::scoped_lock lock(lock_);
    return block_bytes <= room_to_split(most);
  }

  /// The same, but first pins up to `block_bytes` more if it must and may.
  std::byte* take_or_grow(size_class from, std::size_t bytes, std::size_t block_bytes,
                          limits most = unlimited) {
    if (std::byte* data = take(from, bytes, most)) return data;
    const std::scoped_lock growing(growth_mutex_);
    const std::size_t limit = std::min(capacity, most.pinned);
    std::byte* data = take(from, bytes, most);
    while (data == nullptr && pinned_ + bytes <= limit) {
      grow(from, std::min(block_bytes, limit - pinned_));
      data = take(from, bytes, most);
    }
    return data;
  }

  void give_back(size_class to, std::byte* data) noexcept {
    const std::scoped_lock lock(lock_);
    allocators_[to].give_back(data);
  }

  void fill(size_class which, std::size_t block_bytes) {
    const std::scoped_lock growing(growth_mutex_);
    while (pinned_ < capacity) grow(which, std::min(block_bytes, capacity - pinned_));
  }

  /// Unpins wholly free blocks, oldest first, until at most `keep` bytes are pinned. That waits for
  /// the device. Returns the bytes that it unpinned.
  std::size_t shrink(std::size_t keep) {
    const std::scoped_lock growing(growth_mutex_);
    const std::size_t before = pinned_;
    for (auto each = blocks_.begin(); each != blocks_.end() && pinned_ > keep;) {
      if (!remove_if_free(*each)) {
        ++each;
        continue;
      }
      const std::size_t bytes = each->size();
      each = blocks_.erase(each);
      pinned_ -= bytes;
    }
    return before - pinned_;
  }

  /// A device reset leaves blocks mapped, but not pinned. This pins those again.
  void survive_reset() {
    if (pinned_ == 0 || owner().alive()) return;
    const std::scoped_lock growing(growth_mutex_);
    renew_owner();
  }

 private:
  [[nodiscard]] std::size_t room_to_split(limits most) const {
    const std::size_t split = allocators_[large].split_bytes() + allocators_[small].split_bytes();
    return most.split - std::min(split, most.split);
  }

  CUFERRY_COLD void grow(size_class which, std::size_t block_bytes) {
    renew_owner();
    std::list<pinned_region> added;
    const pinned_region& block = added.emplace_back(owner_, block_bytes, inherited_);
    const std::scoped_lock lock(lock_);
    allocators_[which].add_block(block.data(), block.size());
    pinned_ += block.size();
    blocks_.splice(blocks_.end(), added);
  }

  bool remove_if_free(const pinned_region& block) {
    const std::scoped_lock lock(lock_);
    return allocators_[large].remove_block(block.data(), block.size()) ||
           allocators_[small].remove_block(block.data(), block.size());
  }

  CUFERRY_COLD void renew_owner() {
    if (owner_.alive()) return;
    const context next = context::of_device(device_);
    for (pinned_region& block : blocks_) block.pin_in(next);
    const std::scoped_lock lock(lock_);
    owner_ = next;
  }

  const int device_;
  const parts_in_use inherited_;
  std::atomic<std::size_t> pinned_{0};

  std::mutex growth_mutex_;  // Guards `blocks_`, and is held across CUDA calls.
  std::list<pinned_region> blocks_;

  spin_lock lock_;  // Guards the members below. It is never held across a CUDA call.
  std::array<range_allocator, 2> allocators_;
  context owner_;  // Written under both locks.
};

CUFERRY_DETAIL_END
