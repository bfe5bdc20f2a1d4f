#pragma once

// A `pinned_pool` as the standard library takes it.

#include <cuferry/detail/front/stream_argument.hpp>
#include <cuferry/memory/pinned_pool.hpp>

#include <cstddef>
#include <cstdint>
#include <memory_resource>
#include <new>
#include <type_traits>
#include <vector>

CUFERRY_NAMESPACE_BEGIN
namespace detail {

/// Keeps the cause of a failed allocation, for those who expect a `std::bad_alloc`.
class allocation_failure final : public std::bad_alloc {
 public:
  explicit allocation_failure(error cause) : cause_(std::move(cause)) {}

  [[nodiscard]] const char* what() const noexcept override { return cause_.what(); }

 private:
  error cause_;
};

/// What every allocator and memory resource is: a pool, and the stream that its frees follow.
struct pinned_source {
  /// A default stream is what a container gets if none is named, so it says nothing about where the
  /// elements are used.
  pinned_source(const pinned_pool& from, cudaStream_t order)
      : pool(from),
        stream(order == cudaStreamLegacy || order == cudaStreamPerThread ? nullptr : order) {}

  /// Never null, as a memory resource's result must not be.
  [[nodiscard]] void* allocate(std::size_t bytes, std::size_t alignment) const {
    try {
      return pool.allocate(bytes > 0 ? bytes : 1, alignment);
    } catch (const error& cause) {
      throw allocation_failure(cause);
    }
  }

  CUFERRY_PER_BINARY void deallocate(void* data) const {
    throw_on_error(stream != nullptr ? cuferry_pinned_pool_free_async(pool.handle(), data, stream)
                                     : cuferry_pinned_pool_free_after_all(pool.handle(), data));
  }

  [[nodiscard]] bool equals(const pinned_source& other) const {
    return pool == other.pool && stream == other.stream;
  }

  pinned_pool pool;
  cudaStream_t stream;  ///< Null for frees that follow all streams.
};

}  // namespace detail

/// A standard allocator of pinned memory.
///
/// A container may go while GPU work still uses its elements, and freeing never waits. By default
/// the memory is not reused until all the work that was enqueued before has run, on every stream.
/// Given a stream other than a default one, it follows only that, which must outlive it. A failure
/// is a `std::bad_alloc` that says why.
template <class T>
class pinned_allocator {
 public:
  using value_type = T;
  using propagate_on_container_move_assignment = std::true_type;
  using propagate_on_container_swap = std::true_type;

  CUFERRY_PER_BINARY pinned_allocator() : source_{default_pinned_pool(), cudaStreamLegacy} {}

  pinned_allocator(const pinned_pool& pool, detail::stream_argument stream = {})
      : source_{pool, stream.handle} {}

  template <class Other>
  pinned_allocator(const pinned_allocator<Other>& other) noexcept : source_(other.source_) {}

  [[nodiscard]] T* allocate(std::size_t count) const {
    // NOLINTBEGIN(bugprone-sizeof-expression): a container may ask for pointers
    if (count > SIZE_MAX / sizeof(T)) throw std::bad_array_new_length();
    return static_cast<T*>(source_.allocate(count * sizeof(T), alignof(T)));
    // NOLINTEND(bugprone-sizeof-expression)
  }

  void deallocate(T* elements, std::size_t) const {
    source_.deallocate(static_cast<void*>(elements));
  }

  template <class Other>
  bool operator==(const pinned_allocator<Other>& other) const {
    return source_.equals(other.source_);
  }

  template <class Other>
  bool operator!=(const pinned_allocator<Other>& other) const {
    return !(*this == other);
  }

 private:
  template <class Other>
  friend class pinned_allocator;

  detail::pinned_source source_;
};

template <class T>
using pinned_vector = std::vector<T, pinned_allocator<T>>;

/// `pinned_allocator` as a `std::pmr::memory_resource`.
class pinned_resource final : public std::pmr::memory_resource {
 public:
  explicit pinned_resource(const pinned_pool& pool = default_pinned_pool(),
                           detail::stream_argument stream = {})
      : source_{pool, stream.handle} {}

 private:
  void* do_allocate(std::size_t bytes, std::size_t alignment) override {
    return source_.allocate(bytes, alignment);
  }

  void do_deallocate(void* data, std::size_t, std::size_t) override { source_.deallocate(data); }

  [[nodiscard]] bool do_is_equal(const memory_resource& other) const noexcept override {
    return this == &other;
  }

  detail::pinned_source source_;
};

CUFERRY_NAMESPACE_END
