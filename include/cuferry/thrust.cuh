#pragma once

// What needs Thrust's own types. The other calls take its vectors as they do any range.

#include <cuferry/copy.hpp>
#include <cuferry/detail/cuda/stream.hpp>
#include <cuferry/detail/front/call.hpp>
#include <cuferry/detail/front/range.hpp>
#include <cuferry/memory/pinned_allocator.hpp>
#include <cuferry/policy.hpp>

#include <thrust/device_vector.h>
#include <thrust/mr/memory_resource.h>

#include <cstddef>
#include <iterator>
#include <new>
#include <utility>

CUFERRY_NAMESPACE_BEGIN
namespace detail {

/// Before CCCL 3.1, only a derived class can size a vector without a kernel that fills it.
template <class T>
struct unfilled_vector : thrust::device_vector<T> {
  void allocate(const char* call, std::size_t count) {
    try {
      this->m_storage.allocate(count);
    } catch (const std::bad_alloc& cause) {
      throw cuda_error(cudaErrorMemoryAllocation, text("%s: allocating %zu bytes on the device: %s",
                                                       call, count * sizeof(T), cause.what()));
    }
    this->m_size = count;
  }
};

template <class Src>
CUFERRY_PER_BINARY thrust::device_vector<element_t<const Src>> submit_to_device(
    const char* call, const Src& src, const call_options& how, mode wait) {
  const std::size_t bytes = size_in_bytes(call, src);
  if (bytes == 0) return {};
  validate_side(call, "source", data_of(src), bytes);
  const call_context where(call, how, wait, {}, false);
  if (where.capturing) where.refuse_capture();
  unfilled_vector<element_t<const Src>> result;
  result.allocate(call, std::size(src));
  submit(call, data_of(result), data_of(src), bytes, how, wait);
  return std::move(static_cast<thrust::device_vector<element_t<const Src>>&>(result));
}

}  // namespace detail

/// Copies a range into a new vector on the stream's device, which is not filled with zeros first.
/// @throws error if the device has no room, and as `memcpy` does.
template <class Src>
[[nodiscard]] CUFERRY_PER_BINARY thrust::device_vector<detail::element_t<const Src>> to_device(
    const Src& src, const policy& how = {}) {
  return detail::call_blocking("to_device", how, detail::submit_to_device<Src>, src);
}

/// `pinned_allocator` as a Thrust memory resource, for `thrust::mr::allocator` and its kin.
class thrust_pinned_resource final : public thrust::mr::memory_resource<> {
 public:
  explicit thrust_pinned_resource(const pinned_pool& pool = default_pinned_pool(),
                                  detail::stream_argument stream = {})
      : source_{pool, stream.handle} {}

  void* do_allocate(std::size_t bytes, std::size_t alignment) override {
    return source_.allocate(bytes, alignment);
  }

  void do_deallocate(void* data, std::size_t, std::size_t) override { source_.deallocate(data); }

 private:
  detail::pinned_source source_;
};

CUFERRY_NAMESPACE_END
