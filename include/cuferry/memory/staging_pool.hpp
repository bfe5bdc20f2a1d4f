#pragma once

#include <cuferry/config.hpp>
#include <cuferry/detail/front/handle.hpp>
#include <cuferry/status.hpp>

#include <cstddef>
#include <memory>

CUFERRY_NAMESPACE_BEGIN
/// A bounded amount of pinned memory, lent out in leases. Thread-safe; copies share one pool.
///
/// The pool pins a block at a time, as leases need it, and keeps every block until the pool and its
/// last lease are gone. So lending and returning never wait for the device. At all times,
/// `leased() <= pinned() <= capacity()`.
class staging_pool {
 public:
  /// Leases are aligned to this, and take a multiple of it from the pool.
  static constexpr std::size_t alignment = 4096;
  static constexpr std::size_t default_block_bytes = std::size_t{16} << 20;

  /// A range of the pool, which returns to it on destruction. Move-only. Keep it until the GPU work
  /// that uses it has finished.
  class lease {
   public:
    lease() = default;

    explicit operator bool() const { return static_cast<bool>(memory_); }
    [[nodiscard]] void* data() const { return memory_.data(); }
    [[nodiscard]] std::size_t size() const { return memory_.size(); }

   private:
    friend staging_pool;

    detail::owned_memory<cuferry_lease> memory_;
  };

  /// Pins nothing yet. No lease can exceed `block_bytes`. Both sizes round down to `alignment`.
  /// @throws error if there is no such device, or a size is under `alignment`.
  CUFERRY_PER_BINARY explicit staging_pool(std::size_t capacity,
                                           std::size_t block_bytes = default_block_bytes,
                                           int device = current_device) {
    cuferry_staging_pool* made = nullptr;
    throw_on_error(cuferry_staging_pool_create(capacity, block_bytes, device, &made));
    handle_ = detail::share_handle("staging_pool", made, cuferry_staging_pool_release);
  }

  staging_pool(const staging_pool&) = default;
  staging_pool& operator=(const staging_pool&) = default;

  /// Lends `bytes`, and waits for other leases to return if it must.
  /// @throws error if `bytes` is zero or above `max_lease()`, or the system refuses to pin.
  [[nodiscard]] CUFERRY_PER_BINARY lease acquire(std::size_t bytes) {
    return take(cuferry_staging_pool_acquire, bytes);
  }

  /// Lends `bytes`, or returns an empty lease if the pool is full or the system refuses to pin.
  /// @throws error if `bytes` is zero or above `max_lease()`.
  [[nodiscard]] CUFERRY_PER_BINARY lease try_acquire(std::size_t bytes) {
    return take(cuferry_staging_pool_try_acquire, bytes);
  }

  /// Pins the whole capacity now.
  /// @throws error if the system refuses.
  CUFERRY_PER_BINARY void reserve() { throw_on_error(cuferry_staging_pool_reserve(handle_.get())); }

  [[nodiscard]] CUFERRY_PER_BINARY std::size_t capacity() const { return usage().capacity; }
  [[nodiscard]] CUFERRY_PER_BINARY std::size_t max_lease() const { return usage().largest; }
  [[nodiscard]] CUFERRY_PER_BINARY std::size_t pinned() const { return usage().pinned; }
  [[nodiscard]] CUFERRY_PER_BINARY std::size_t leased() const { return usage().in_use; }

  /// Whether `try_acquire` was refused memory in the last second. It doesn't ask again meanwhile.
  [[nodiscard]] CUFERRY_PER_BINARY bool refused() const { return usage().refused != 0; }

 private:
  template <class Acquire>
  CUFERRY_PER_BINARY lease take(Acquire function, std::size_t bytes) {
    cuferry_lease* made = nullptr;
    void* data = nullptr;
    throw_on_error(function(handle_.get(), bytes, &made, &data));
    lease taken;
    taken.memory_ = {made, cuferry_lease_release, data, bytes};
    return taken;
  }

  [[nodiscard]] CUFERRY_PER_BINARY cuferry_pool_usage usage() const {
    cuferry_pool_usage found{};
    throw_on_error(cuferry_staging_pool_usage(handle_.get(), &found, sizeof found));
    return found;
  }

  std::shared_ptr<cuferry_staging_pool> handle_;
};

CUFERRY_NAMESPACE_END
