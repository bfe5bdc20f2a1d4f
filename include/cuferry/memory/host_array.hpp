#pragma once

#include <cuferry/detail/front/handle.hpp>
#include <cuferry/status.hpp>
#include <cuferry/traits.hpp>

#include <cstddef>
#include <cstdint>
#include <utility>

CUFERRY_NAMESPACE_BEGIN

namespace detail {
struct CUFERRY_PER_BINARY host_array_maker;
}  // namespace detail

/// An array in ordinary host memory whose elements start with no particular value. Move-only.
///
/// A large one reuses the pages of an earlier one, or else asks for huge pages, which are much
/// cheaper to touch for the first time.
template <class T>
class host_array {
  static_assert(is_bitwise_copyable<T>::value,
                "cuferry: the element type can't be copied bitwise; see is_bitwise_copyable");

 public:
  using value_type = T;

  host_array() = default;

  /// @throws error if the memory can't be had.
  CUFERRY_PER_BINARY explicit host_array(std::size_t count) {
    if (count > PTRDIFF_MAX / sizeof(T)) {
      detail::reject("host_array", detail::text("%zu elements exceed the address space", count));
    }
    cuferry_host_buffer* made = nullptr;
    void* memory = nullptr;
    throw_on_error(cuferry_host_buffer_create(count * sizeof(T), alignof(T), &made, &memory));
    memory_ = {made, cuferry_host_buffer_release, memory, count * sizeof(T)};
  }

  [[nodiscard]] T* data() { return static_cast<T*>(memory_.data()); }
  [[nodiscard]] const T* data() const { return static_cast<const T*>(memory_.data()); }
  [[nodiscard]] std::size_t size() const { return memory_.size() / sizeof(T); }
  [[nodiscard]] bool empty() const { return size() == 0; }

  [[nodiscard]] T* begin() { return data(); }
  [[nodiscard]] const T* begin() const { return data(); }
  [[nodiscard]] T* end() { return data() + size(); }
  [[nodiscard]] const T* end() const { return data() + size(); }

  T& operator[](std::size_t index) { return data()[index]; }
  const T& operator[](std::size_t index) const { return data()[index]; }

 private:
  friend detail::host_array_maker;

  detail::owned_memory<cuferry_host_buffer> memory_;
};

CUFERRY_NAMESPACE_END
