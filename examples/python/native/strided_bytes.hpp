#pragma once

#include <cstddef>
#include <stdexcept>
#include <utility>
#include <vector>

namespace binding {

/// Bytes at any strides, with the members of an mdspan that `cuferry::copy` reads. Unlike
/// `layout_stride`, it allows a stride of zero, and pads any number of dimensions to its rank.
class strided_bytes {
 public:
  using element_type = std::byte;
  using data_handle_type = std::byte*;
  using reference = std::byte&;
  using index_type = std::size_t;

  struct mapping_type {
    template <class... Indices>
    index_type operator()(Indices... indices) const {
      index_type offset = 0;
      std::size_t r = 0;
      for (const index_type index : {indices...}) offset += index * span->stride(r++);
      return offset;
    }

    const strided_bytes* span;
  };

  strided_bytes(void* data, std::vector<index_type> extents, std::vector<index_type> strides)
      : data_(static_cast<std::byte*>(data)),
        extents_(std::move(extents)),
        strides_(std::move(strides)) {
    if (extents_.size() > rank() || strides_.size() != extents_.size()) {
      throw std::invalid_argument("there are too many dimensions, or not one stride for each");
    }
    extents_.resize(rank(), 1);
    strides_.resize(rank(), 0);
  }

  /// NumPy's limit, and one more for the bytes of an element.
  static constexpr std::size_t rank() { return 65; }
  static constexpr bool is_always_strided() { return true; }

  [[nodiscard]] data_handle_type data_handle() const { return data_; }
  [[nodiscard]] mapping_type mapping() const { return {this}; }
  [[nodiscard]] index_type extent(std::size_t r) const { return extents_[r]; }
  [[nodiscard]] index_type stride(std::size_t r) const { return strides_[r]; }

 private:
  std::byte* data_;
  std::vector<index_type> extents_;
  std::vector<index_type> strides_;
};

}  // namespace binding
