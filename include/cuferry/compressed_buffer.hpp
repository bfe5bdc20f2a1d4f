#pragma once

#include <cuferry/copy.hpp>
#include <cuferry/policy.hpp>
#include <cuferry/status.hpp>
#include <cuferry/transfer.hpp>

#include <cstddef>
#include <iterator>
#include <memory>
#include <numeric>
#include <type_traits>
#include <utility>

CUFERRY_NAMESPACE_BEGIN

namespace detail {
struct CUFERRY_PER_BINARY compressed_copies;
}  // namespace detail

/// Pinned host memory that holds a range of device memory, compressed without loss. `copy` and
/// `copy_async` store a range in it and restore that range; the CPU can't read it. Move-only, and
/// for one thread at a time, even through a const reference. A new or moved-from buffer is empty.
///
/// The copies of one buffer run in the order of their calls, whatever their streams. They run
/// kernels, so each needs a free SM. Destroying or overwriting the buffer waits for them.
template <class T>
class compressed_buffer {
 public:
  using value_type = T;

  /// The elements of the latest store, which need not have run yet.
  [[nodiscard]] CUFERRY_PER_BINARY std::size_t size() const {
    return cuferry_compressed_size(handle_.get()) / sizeof(T);
  }

  [[nodiscard]] CUFERRY_PER_BINARY bool empty() const { return size() == 0; }

  /// Waits for the latest store, and tells the size of its compressed form.
  [[nodiscard]] CUFERRY_PER_BINARY std::size_t stored_bytes() const {
    std::size_t bytes = 0;
    if (handle_) throw_on_error(cuferry_compressed_stored_bytes(handle_.get(), &bytes));
    return bytes;
  }

  /// Waits for the buffer's copies, and gives its memory back to the default pinned pool.
  void clear() { handle_.reset(); }

 private:
  friend detail::compressed_copies;

  std::unique_ptr<cuferry_compressed, void (*)(cuferry_compressed*)> handle_{nullptr, nullptr};
};

CUFERRY_NAMESPACE_END

CUFERRY_DETAIL_BEGIN

/// Each function takes a `blocking_call` or an `async_call`.
struct compressed_copies {
  template <class Call, class Src, class T>
  static auto store(const Call& call, const Src& src, compressed_buffer<T>& dst) {
    require_copyable<element_t<const Src>, T>();
    const std::size_t bytes = size_in_bytes(call.name, src);
    if (!dst.handle_) {
      cuferry_compressed* made = nullptr;
      throw_on_error(cuferry_compressed_create(&made));
      dst.handle_ = {made, cuferry_compressed_release};
    }
    // Each library has a class of its own for bfloat16, so every class counts as floating-point.
    // A wrong guess costs only some compression.
    constexpr bool is_float = !std::is_integral_v<T> && !std::is_enum_v<T>;
    return call(cuferry_compressed_store, dst.handle_.get(), data_of(src), bytes,
                std::gcd(sizeof(T), sizeof(double)), is_float ? 1 : 0);
  }

  template <class Call, class T, class Dst>
  static auto restore(const Call& call, const compressed_buffer<T>& src, Dst& dst) {
    require_copyable<T, access_t<Dst>>();
    if (!src.handle_) reject(call.name, "the compressed buffer is empty");
    if (!src.empty()) require_same_size(call.name, src, dst);
    return call(cuferry_compressed_restore, src.handle_.get(), data_of(dst),
                size_in_bytes(call.name, dst));
  }
};

CUFERRY_DETAIL_END

CUFERRY_NAMESPACE_BEGIN

namespace calls {

/// Stores a range of device or managed memory in `dst`, which takes the range's size. Without the
/// kernels, or with no device memory for scratch, the range is stored as it is.
/// @throws error if the range is not on the stream's device, the stream is being captured, or
///         there is no pinned memory. `dst` is then as it was. After a failure of CUDA, it may be
///         empty.
template <class Src, class T>
CUFERRY_PER_BINARY void copy(const Src& src, compressed_buffer<T>& dst, const policy& how = {}) {
  detail::compressed_copies::store(detail::blocking_call{"copy", how}, src, dst);
}

/// Restores the range that `src` holds, and leaves `src` as it is.
/// @throws error if the sizes differ, if `src` is empty or its store has failed, and as a store
///         does.
template <class T, class Dst>
CUFERRY_PER_BINARY void copy(const compressed_buffer<T>& src, Dst&& dst, const policy& how = {}) {
  detail::compressed_copies::restore(detail::blocking_call{"copy", how}, src, dst);
}

/// A store in stream order. Its report gives the bytes that crossed the link.
template <class Src, class T>
[[nodiscard]] CUFERRY_PER_BINARY transfer copy_async(Src&& src, compressed_buffer<T>& dst,
                                                     const policy& how) {
  detail::require_lasting<Src, compressed_buffer<T>&>();
  return detail::compressed_copies::store(detail::async_call{"copy_async", how}, src, dst);
}

/// A restore in stream order. The store need not have run yet.
template <class T, class Dst>
[[nodiscard]] CUFERRY_PER_BINARY transfer copy_async(const compressed_buffer<T>& src, Dst&& dst,
                                                     const policy& how) {
  detail::require_lasting<const compressed_buffer<T>&, Dst>();
  return detail::compressed_copies::restore(detail::async_call{"copy_async", how}, src, dst);
}

/// The same. Without it, the `copy_async` of two ranges would match a mutable buffer better.
template <class T, class Dst>
[[nodiscard]] CUFERRY_PER_BINARY transfer copy_async(compressed_buffer<T>& src, Dst&& dst,
                                                     const policy& how) {
  return calls::copy_async(std::as_const(src), std::forward<Dst>(dst), how);
}

}  // namespace calls

CUFERRY_NAMESPACE_END
