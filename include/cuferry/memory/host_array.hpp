#pragma once

#include <cuferry/detail/os/warm_pages.hpp>
#include <cuferry/error.hpp>
#include <cuferry/traits.hpp>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

CUFERRY_NAMESPACE_BEGIN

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
  CUFERRY_PER_BINARY explicit host_array(std::size_t count) : elements_(allocate(count)) {}

  [[nodiscard]] T* data() { return elements_.get(); }
  [[nodiscard]] const T* data() const { return elements_.get(); }
  [[nodiscard]] std::size_t size() const { return elements_ ? elements_.get_deleter().count : 0; }
  [[nodiscard]] bool empty() const { return size() == 0; }

  [[nodiscard]] T* begin() { return data(); }
  [[nodiscard]] const T* begin() const { return data(); }
  [[nodiscard]] T* end() { return data() + size(); }
  [[nodiscard]] const T* end() const { return data() + size(); }

  T& operator[](std::size_t index) { return data()[index]; }
  const T& operator[](std::size_t index) const { return data()[index]; }

 private:
  struct release {
    std::size_t count;
    detail::warm_pages::block pages;  ///< Null for a small array, which is on the heap.

    void operator()(T* elements) {
      if (!pages) std::allocator<T>().deallocate(elements, count);
      pages.reset();
    }
  };

  CUFERRY_PER_BINARY static std::unique_ptr<T, release> allocate(std::size_t count) {
    if (count > PTRDIFF_MAX / sizeof(T)) {
      detail::reject("host_array", detail::text("%zu elements exceed the address space", count));
    }
    if (count == 0) return {};
    return detail::with_errors_only("host_array", [&]() -> std::unique_ptr<T, release> {
      const std::size_t bytes = count * sizeof(T);
      if (bytes < detail::huge_page) return {std::allocator<T>().allocate(count), {count, {}}};
      auto pages = detail::warm_pages::take(bytes, true);
      auto* const elements = reinterpret_cast<T*>(pages.get());
      return {elements, {count, std::move(pages)}};
    });
  }

  std::unique_ptr<T, release> elements_;
};

CUFERRY_NAMESPACE_END
