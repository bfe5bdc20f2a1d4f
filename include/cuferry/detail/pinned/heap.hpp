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

/// Owns blocks of pinned memory, up to a capacity, and hands out ranges of them. Both kinds of
/// pool, `caching_pool` and `lease_pool`, get their memory here. Any thread may call it.
class pinned_heap {
 public:
  /// Ranges of the two classes come from separate blocks, so that one small range can't keep a
  /// large block from being reused or unpinned.
  enum size_class : std::size_t { large, small };

  /// Bounds on one request, within the capacity.
  struct limits {
    std::size_t pinned;  ///< The most that may be pinned afterwards.
    std::size_t split;   ///< The most that may be in blocks which several ranges share.
  };
  static constexpr limits unlimited{SIZE_MAX, SIZE_MAX};

  /// The heap pins at most `most` bytes, in the context `owner`. If `owner` is empty, or once it
  /// has been reset, the heap uses the context of `device` instead. A forked child gets a copy of
  /// the `inherited` parts of each block.
  pinned_heap(std::size_t most, int device, const context& owner, parts_in_use inherited)
      : capacity(most), device_(device), inherited_(std::move(inherited)), owner_(owner) {}

  const std::size_t capacity;

  [[nodiscard]] std::size_t pinned() const { return pinned_; }

  context owner() {
    const std::scoped_lock lock(lock_);
    return owner_;
  }

  /// Takes a range from the blocks that are already pinned, or returns null if none has room. It
  /// makes no CUDA call.
  std::byte* take(size_class from, std::size_t bytes, limits most = unlimited) {
    const std::scoped_lock lock(lock_);
    return allocators_[from].take(bytes, from == large ? room_to_split(most) : SIZE_MAX);
  }

  /// Whether one more block of that size may be shared by several ranges.
  bool may_split(std::size_t block_bytes, limits most) {
    const std::scoped_lock lock(lock_);
    return block_bytes <= room_to_split(most);
  }

  /// Like `take`, but if no block has room, it pins a new one of up to `block_bytes`. Returns null
  /// if the capacity or `most` leaves no room for that.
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

  /// Pins blocks of `block_bytes` until the heap has reached its capacity.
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

  /// Pins the blocks again if the device has been reset, which leaves them mapped but not pinned.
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

  /// Pins one more block. The caller holds `growth_mutex_`.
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

  /// If the owning context is gone, pins all blocks in a new one. The caller holds `growth_mutex_`.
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

  // Guards `blocks_` and changes to `pinned_`. It is held across the CUDA calls that pin and unpin,
  // and is taken before `lock_`.
  std::mutex growth_mutex_;
  std::list<pinned_region> blocks_;

  // Guards the members below. It is never held across a CUDA call, so that `take` and `give_back`
  // don't wait for a thread that is pinning or unpinning.
  spin_lock lock_;
  std::array<range_allocator, 2> allocators_;
  context owner_;  // Written under both locks, so either one is enough to read it.
};

CUFERRY_DETAIL_END
