#pragma once

#include <cuferry/config.hpp>
#include <cuferry/detail/front/handle.hpp>
#include <cuferry/detail/front/stream_argument.hpp>
#include <cuferry/status.hpp>

#include <cstddef>
#include <memory>

CUFERRY_NAMESPACE_BEGIN
class pinned_pool;

/// The pool that allocators use unless they are given one. Its capacity is a quarter of the
/// machine's memory, or of the cgroup's limit, and a node's ranks together get at most half. Each
/// executable and shared library has its own.
[[nodiscard]] CUFERRY_PER_BINARY inline pinned_pool default_pinned_pool();

/// Allocates pinned memory, and keeps what is freed for the next allocation. Thread-safe; copies
/// share one pool, whose memory goes with the last of them.
///
/// Sizes round up to 256 bytes, or from 1 MiB to a page. A free never waits for the device. A
/// pool holds at most four times the most that was ever allocated from it at once, or 512 MiB if
/// that is more. A forked child gets a copy of what is allocated.
class pinned_pool {
 public:
  static constexpr std::size_t default_alignment = 256;

  /// Pins nothing and makes no CUDA call yet. It never pins more than `capacity`. The memory lies
  /// on the NUMA node of `device`, and is pinned for every device.
  CUFERRY_PER_BINARY explicit pinned_pool(std::size_t capacity, int device = current_device) {
    cuferry_pinned_pool* made = nullptr;
    throw_on_error(cuferry_pinned_pool_create(capacity, device, &made));
    handle_ = detail::share_handle("pinned_pool", made, cuferry_pinned_pool_release);
  }

  pinned_pool(const pinned_pool&) = default;
  pinned_pool& operator=(const pinned_pool&) = default;

  /// Memory that nothing else uses. Null for zero bytes.
  ///
  /// It waits only when the pool holds as much as it may, or the system refuses to pin more: for
  /// the frees that are pending, and then for the device, to unpin cached blocks that don't fit.
  /// @throws error with `std::errc::not_enough_memory` if there is no room even then, and if the
  ///         alignment is no power of two, there is no such device, or the system refuses to pin.
  [[nodiscard]] CUFERRY_PER_BINARY void* allocate(std::size_t bytes,
                                                  std::size_t alignment = default_alignment) const {
    void* data = nullptr;
    throw_on_error(cuferry_pinned_pool_allocate(handle(), bytes, alignment, &data));
    return data;
  }

  /// The same for use in the order of `stream`, whose earlier work may still be using the memory.
  /// The host must not touch it before the stream has got here.
  [[nodiscard]] CUFERRY_PER_BINARY void* allocate_async(std::size_t bytes,
                                                        detail::stream_argument stream) const {
    void* data = nullptr;
    throw_on_error(cuferry_pinned_pool_allocate_async(handle(), bytes, stream.handle, &data));
    return data;
  }

  /// Frees memory that no GPU work uses any more. Null is a no-op.
  /// @throws error if `data` is not one of this pool's allocations.
  CUFERRY_PER_BINARY void deallocate(void* data) const {
    throw_on_error(cuferry_pinned_pool_free(handle(), data));
  }

  /// Frees memory that earlier work on `stream` may still use. Nobody else gets it before then. If
  /// the stream is being captured, nobody does before a `trim`.
  CUFERRY_PER_BINARY void deallocate_async(void* data, detail::stream_argument stream) const {
    throw_on_error(cuferry_pinned_pool_free_async(handle(), data, stream.handle));
  }

  /// Unpins unused blocks until at most `keep` bytes are pinned, if it can. That waits for the
  /// device. Returns the bytes that it gave back to the system.
  // NOLINTNEXTLINE(modernize-use-nodiscard)
  CUFERRY_PER_BINARY std::size_t trim(std::size_t keep = 0) const {
    std::size_t unpinned = 0;
    throw_on_error(cuferry_pinned_pool_trim(handle(), keep, &unpinned));
    return unpinned;
  }

  /// At all times, `allocated() <= pinned() <= capacity()`.
  [[nodiscard]] CUFERRY_PER_BINARY std::size_t capacity() const { return usage().capacity; }
  [[nodiscard]] CUFERRY_PER_BINARY std::size_t pinned() const { return usage().pinned; }
  [[nodiscard]] CUFERRY_PER_BINARY std::size_t allocated() const { return usage().in_use; }

  friend bool operator==(const pinned_pool& a, const pinned_pool& b) {
    return a.handle_ == b.handle_;
  }
  friend bool operator!=(const pinned_pool& a, const pinned_pool& b) { return !(a == b); }

  /// For the C API. It stays valid for as long as this object lives.
  [[nodiscard]] const cuferry_pinned_pool* handle() const { return handle_.get(); }

 private:
  friend pinned_pool default_pinned_pool();

  pinned_pool() = default;

  [[nodiscard]] CUFERRY_PER_BINARY cuferry_pool_usage usage() const {
    cuferry_pool_usage found{};
    throw_on_error(cuferry_pinned_pool_usage(handle(), &found, sizeof found));
    return found;
  }

  std::shared_ptr<cuferry_pinned_pool> handle_;
};

inline pinned_pool default_pinned_pool() {
  // The handle is never released, so the pools that have it need not count their references.
  static cuferry_pinned_pool* const handle = [] {
    cuferry_pinned_pool* made = nullptr;
    throw_on_error(cuferry_pinned_pool_default(&made));
    return made;
  }();
  pinned_pool pool;
  pool.handle_ = {std::shared_ptr<void>(), handle};
  return pool;
}

CUFERRY_NAMESPACE_END
