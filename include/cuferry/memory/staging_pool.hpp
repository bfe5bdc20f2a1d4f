#pragma once

#include <cuferry/config.hpp>
#include <cuferry/detail/common/arithmetic.hpp>
#include <cuferry/detail/os/process.hpp>
#include <cuferry/detail/pinned/heap.hpp>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <memory>
#include <mutex>

CUFERRY_NAMESPACE_BEGIN
namespace detail {
class ring_table;
}  // namespace detail

/// A bounded amount of pinned memory, lent out in leases. Thread-safe; copies share one pool.
///
/// The pool pins a block at a time, as leases need it, and keeps every block until the pool and its
/// last lease are gone. So lending and returning never wait for the device. At all times,
/// `leased() <= pinned() <= capacity()`.
class staging_pool {
  struct state;

 public:
  /// Leases are aligned to this, and take a multiple of it from the pool.
  static constexpr std::size_t alignment = 4096;
  static constexpr std::size_t default_block_bytes = 16 * detail::mib;

  /// A range of the pool, which returns to it on destruction. Move-only. Keep it until the GPU work
  /// that uses it has finished.
  class lease {
   public:
    lease() = default;

    explicit operator bool() const { return static_cast<bool>(data_); }
    [[nodiscard]] void* data() const { return data_.get(); }
    [[nodiscard]] std::size_t size() const { return data_ ? data_.get_deleter().bytes : 0; }

   private:
    friend staging_pool;

    struct give_back {
      std::shared_ptr<state> pool;
      std::size_t bytes;
      CUFERRY_OUT_OF_LINE void operator()(std::byte* data) {
        if (detail::process::phase() != detail::process_phase::forked) pool->give_back(data, bytes);
        pool.reset();
      }
    };

    lease(const std::shared_ptr<state>& pool, std::byte* data, std::size_t bytes)
        : data_(data, give_back{data != nullptr ? pool : nullptr, bytes}) {}

    std::unique_ptr<std::byte, give_back> data_;
  };

  /// Pins nothing yet. No lease can exceed `block_bytes`. Both sizes round down to `alignment`.
  /// @throws error if there is no such device, or a size is under `alignment`.
  explicit staging_pool(std::size_t capacity, std::size_t block_bytes = default_block_bytes,
                        int device = current_device)
      : staging_pool(capacity, block_bytes, detail::context::of_device(device), device,
                     detail::all_of_block) {}

  staging_pool(const staging_pool&) = default;
  staging_pool& operator=(const staging_pool&) = default;

  /// Lends `bytes`, and waits for other leases to return if it must.
  /// @throws error if `bytes` is zero or above `max_lease()`, or the system refuses to pin.
  [[nodiscard]] lease acquire(std::size_t bytes) {
    check_size("staging_pool::acquire", bytes);
    return detail::with_errors_only("staging_pool::acquire", [&] {
      std::byte* const data = state_->take(bytes, true);
      return lease(state_, data != nullptr ? data : state_->wait_for_room(bytes), bytes);
    });
  }

  /// Lends `bytes`, or returns an empty lease if the pool is full or the system refuses to pin.
  /// @throws error if `bytes` is zero or above `max_lease()`.
  [[nodiscard]] lease try_acquire(std::size_t bytes) {
    check_size("staging_pool::try_acquire", bytes);
    try {
      return {state_, state_->take(bytes, !refused()), bytes};
    } catch (const std::exception&) {
      state_->retry_at = clock::now() + std::chrono::seconds(1);
      return {};
    }
  }

  /// Pins the whole capacity now.
  /// @throws error if the system refuses.
  void reserve() {
    detail::process::refuse_forked_child();
    detail::with_errors_only("staging_pool::reserve",
                             [&] { state_->heap.fill(size_class, max_lease()); });
    state_->retry_at = clock::time_point();
  }

  [[nodiscard]] std::size_t capacity() const { return state_->heap.capacity; }
  [[nodiscard]] std::size_t max_lease() const { return state_->block_bytes; }
  [[nodiscard]] std::size_t pinned() const { return state_->heap.pinned(); }
  [[nodiscard]] std::size_t leased() const { return state_->leased; }

  /// Whether `try_acquire` was refused memory in the last second. It doesn't ask again meanwhile.
  [[nodiscard]] bool refused() const { return clock::now() < state_->retry_at.load(); }

 private:
  friend detail::ring_table;

  staging_pool(std::size_t capacity, std::size_t block_bytes, const detail::context& owner,
               int device, const detail::parts_in_use& inherited = nullptr)
      : state_(detail::make_live<state>("staging_pool", capacity, block_bytes, owner, device,
                                        inherited)) {}

  using clock = std::chrono::steady_clock;

  static constexpr auto size_class = detail::pinned_heap::large;

  struct state {
    state(std::size_t total, std::size_t block, const detail::context& owner, int device,
          const detail::parts_in_use& inherited)
        : heap(detail::round_down(total, alignment), device, owner, inherited),
          block_bytes(detail::round_down(std::min(block, total), alignment)) {
      if (block_bytes == 0) {
        detail::reject("staging_pool", "the capacity and the block size must be at least 4096");
      }
    }

    std::byte* take(std::size_t bytes, bool may_grow) {
      heap.survive_reset();
      const std::size_t rounded = detail::round_up(bytes, alignment);
      return counted(may_grow ? heap.take_or_grow(size_class, rounded, block_bytes)
                              : heap.take(size_class, rounded),
                     rounded);
    }

    std::byte* wait_for_room(std::size_t bytes) {
      const std::size_t rounded = detail::round_up(bytes, alignment);
      std::unique_lock lock(mutex);
      std::byte* data = nullptr;
      room.wait(lock, [&] { return (data = heap.take(size_class, rounded)) != nullptr; });
      return counted(data, rounded);
    }

    void give_back(std::byte* data, std::size_t bytes) {
      const std::scoped_lock lock(mutex);
      leased -= detail::round_up(bytes, alignment);
      heap.give_back(size_class, data);
      room.notify_all();
    }

    std::byte* counted(std::byte* data, std::size_t rounded) {
      if (data != nullptr) leased += rounded;
      return data;
    }

    detail::pinned_heap heap;
    const std::size_t block_bytes;
    std::atomic<std::size_t> leased{0};
    std::atomic<clock::time_point> retry_at{clock::time_point()};
    std::mutex mutex;  // Never held across a CUDA call.
    std::condition_variable room;
  };

  void check_size(const char* call, std::size_t bytes) const {
    detail::process::refuse_forked_child();
    if (bytes != 0 && bytes <= max_lease()) return;
    detail::reject(
        call, detail::text("asked for %zu bytes, but a lease holds 1 to %zu", bytes, max_lease()));
  }

  std::shared_ptr<state> state_;
};

CUFERRY_NAMESPACE_END
