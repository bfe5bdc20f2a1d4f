#pragma once

// What needs Thrust's own types. The other calls take its vectors as they do any range.

#include <cuferry/detail/front/call.hpp>
#include <cuferry/detail/front/range.hpp>
#include <cuferry/memory/pinned_allocator.hpp>
#include <cuferry/policy.hpp>

#include <thrust/device_vector.h>
#include <thrust/mr/memory_resource.h>
#include <thrust/version.h>

#include <cstddef>
#include <iterator>
#include <new>
#include <utility>

CUFERRY_DETAIL_BEGIN

/// A vector on the current device, made without a kernel that fills it.
template <class T>
thrust::device_vector<T> unfilled_vector(std::size_t count) try {
#if THRUST_VERSION >= 300100
  return thrust::device_vector<T>(count, thrust::default_init);
#else
  // Before CCCL 3.1, only a derived class can size a vector that way.
  struct unfilled : thrust::device_vector<T> {
    explicit unfilled(std::size_t elements) {
      this->m_storage.allocate(elements);
      this->m_size = elements;
    }
  } result(count);
  return std::move(static_cast<thrust::device_vector<T>&>(result));
#endif
} catch (const std::bad_alloc& cause) {
  throw error(cudaErrorMemoryAllocation, cuda_category(),
              text("cuferry: to_device: allocating %zu bytes on the device: %s", count * sizeof(T),
                   cause.what()));
}

template <class T>
thrust::device_vector<T> upload_to_vector(const void* src, std::size_t bytes, const policy& how) {
  thrust::device_vector<T> result;
  callback allocate{[&](void** memory) {
    result = unfilled_vector<T>(bytes / sizeof(T));
    *memory = data_of(result);
  }};
  const auto for_c = [](void* user, std::size_t) {
    void* memory = nullptr;
    decltype(allocate)::run(user, &memory);
    return memory;
  };
  const cuferry_options options = how.options();
  allocate.finish(cuferry_to_device(src, bytes, for_c, &allocate, &options));
  return result;
}

CUFERRY_DETAIL_END

CUFERRY_NAMESPACE_BEGIN

/// Copies a range into a new vector on the stream's device, which is not filled with zeros first.
/// @throws error if the device has no room, and as `memcpy` does.
template <class Src>
[[nodiscard]] CUFERRY_PER_BINARY thrust::device_vector<detail::element_t<const Src>> to_device(
    const Src& src, const policy& how = {}) {
  return detail::upload_to_vector<detail::element_t<const Src>>(
      detail::data_of(src), detail::size_in_bytes("to_device", src), how);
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
