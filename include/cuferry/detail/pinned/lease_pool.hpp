#pragma once

#include <cuferry/detail/common/arithmetic.hpp>
#include <cuferry/detail/pinned/heap.hpp>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <memory>
#include <mutex>

CUFERRY_DETAIL_BEGIN

/// Lends out a bounded amount of pinned memory in leases. It implements `staging_pool`, and also
/// holds an engine's staging memory. Any thread may take or return a lease, and the pool must
/// outlive all of its leases.
///
/// The pool pins a block at a time, as leases need it, and never unpins one while it lives.
/// Unpinning is what waits for the device, so lending and returning never do.
class lease_pool {
  struct give_back {
    lease_pool* pool;
    std::size_t bytes;

    void operator()(std::byte* data) const {
      const std::scoped_lock lock(pool->mutex_);
      pool->leased_ -= round_up(bytes, alignment);
      pool->heap_.give_back(pinned_heap::large, data);
      pool->room_.notify_all();
    }
  };

 public:
  static constexpr std::size_t alignment = 4096;

  class lease {
   public:
    lease() = default;

    explicit operator bool() const { return static_cast<bool>(data_); }
    [[nodiscard]] std::byte* data() const { return data_.get(); }
    [[nodiscard]] std::size_t size() const { return data_ ? data_.get_deleter().bytes : 0; }

   private:
    friend lease_pool;

    lease(lease_pool& pool, std::byte* data, std::size_t bytes) : data_(data, {&pool, bytes}) {
      if (data != nullptr) pool.leased_ += round_up(bytes, alignment);
    }

    std::unique_ptr<std::byte, give_back> data_;
  };

  /// `capacity` and `block_bytes` must be at least `alignment`, and are rounded down to a multiple
  /// of it. The other arguments are as for `pinned_heap`.
  lease_pool(std::size_t capacity, std::size_t block_bytes, const context& owner, int device,
             const parts_in_use& inherited = nullptr)
      : heap_(round_down(capacity, alignment), device, owner, inherited),
        block_bytes_(round_down(std::min(block_bytes, capacity), alignment)) {}

  /// Lends from 1 to `max_lease()` bytes, and waits for other leases to return if it must.
  /// @throws error if the system refuses to pin.
  lease acquire(std::size_t bytes) {
    std::byte* data = take(bytes, true);
    std::unique_lock lock(mutex_);
    room_.wait(lock, [&] {
      if (data == nullptr) data = heap_.take(pinned_heap::large, round_up(bytes, alignment));
      return data != nullptr;
    });
    return {*this, data, bytes};
  }

  /// Like `acquire`, but returns an empty lease if the pool is full or the system refuses to pin.
  lease try_acquire(std::size_t bytes) {
    try {
      return {*this, take(bytes, !refused()), bytes};
    } catch (const std::exception&) {
      retry_at_ = clock::now() + std::chrono::seconds(1);
      return {};
    }
  }

  /// Pins the whole capacity now.
  void reserve() {
    heap_.fill(pinned_heap::large, block_bytes_);
    retry_at_ = clock::time_point();
  }

  [[nodiscard]] std::size_t capacity() const { return heap_.capacity; }
  [[nodiscard]] std::size_t max_lease() const { return block_bytes_; }
  [[nodiscard]] std::size_t pinned() const { return heap_.pinned(); }
  [[nodiscard]] std::size_t leased() const { return leased_; }

  /// Whether the system has refused to pin memory for `try_acquire` in the last second. During that
  /// second, `try_acquire` lends only memory that is already pinned.
  [[nodiscard]] bool refused() const { return clock::now() < retry_at_.load(); }

 private:
  using clock = std::chrono::steady_clock;

  std::byte* take(std::size_t bytes, bool may_grow) {
    heap_.survive_reset();
    const std::size_t rounded = round_up(bytes, alignment);
    return may_grow ? heap_.take_or_grow(pinned_heap::large, rounded, block_bytes_)
                    : heap_.take(pinned_heap::large, rounded);
  }

  pinned_heap heap_;
  const std::size_t block_bytes_;
  std::atomic<std::size_t> leased_{0};
  std::atomic<clock::time_point> retry_at_{clock::time_point()};
  // Held while a lease is returned and while `acquire` looks for room, so that no signal on `room_`
  // is missed. It is never held across a CUDA call.
  std::mutex mutex_;
  std::condition_variable room_;
};

CUFERRY_DETAIL_END
