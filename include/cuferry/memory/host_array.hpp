#pragma once

#include <cuferry/core/error.hpp>
#include <cuferry/core/owned.hpp>
#include <cuferry/core/traits.hpp>
#include <cuferry/detail/host/pages.hpp>

#include <cstddef>
#include <cstdint>
#include <memory>

CUFERRY_NAMESPACE_BEGIN

/// An array in ordinary host memory whose elements start with no particular value. Move-only.
///
/// A large one asks for huge pages, which are much cheaper to touch for the first time.
template <class T>
class host_array {
  static_assert(is_bitwise_copyable<T>::value,
                "cuferry: the element type can't be copied bitwise; see is_bitwise_copyable");

 public:
  using value_type = T;

  host_array() = default;

  /// @throws error if the memory can't be had.
  explicit host_array(std::size_t count) : elements_(allocate(count), release{count}) {}

  [[nodiscard]] T* data() { return elements_.get(); }
  [[nodiscard]] const T* data() const { return elements_.get(); }
  [[nodiscard]] std::size_t size() const { return elements_ ? elements_.releaser().count : 0; }
  [[nodiscard]] bool empty() const { return size() == 0; }

  [[nodiscard]] T* begin() { return data(); }
  [[nodiscard]] const T* begin() const { return data(); }
  [[nodiscard]] T* end() { return data() + size(); }
  [[nodiscard]] const T* end() const { return data() + size(); }

  T& operator[](std::size_t index) { return data()[index]; }
  const T& operator[](std::size_t index) const { return data()[index]; }

 private:
  static bool is_mapped(std::size_t count) { return count * sizeof(T) >= detail::huge_page; }

  static T* allocate(std::size_t count) {
    if (count > PTRDIFF_MAX / sizeof(T)) {
      detail::reject("host_array", detail::text("%zu elements exceed the address space", count));
    }
    if (count == 0) return nullptr;
    if (!is_mapped(count)) {
      return detail::with_errors_only("host_array",
                                      [&] { return std::allocator<T>().allocate(count); });
    }
    return reinterpret_cast<T*>(detail::map_pages(count * sizeof(T)).release());
  }

  struct release {
    std::size_t count;
    void operator()(T* elements) const {
      if (is_mapped(count)) {
        detail::unmap{count * sizeof(T)}(reinterpret_cast<std::byte*>(elements));
      } else {
        std::allocator<T>().deallocate(elements, count);
      }
    }
  };

  detail::owned<T, release> elements_;
};

CUFERRY_NAMESPACE_END
