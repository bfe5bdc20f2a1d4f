#pragma once

// A tensor of any framework, as a call sees it.

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "common.hpp"

namespace binding {

/// What errors call a tensor, such as "source 17". The text is built only on failure.
struct tensor_name {
  [[nodiscard]] std::string text() const;

  const char* role = "";
  std::optional<std::size_t> position{};
  nb::object given{};  ///< A string that replaces the two members above.
};

struct axis {
  std::size_t extent;
  std::ptrdiff_t stride;  ///< In bytes.
};

/// The device number that stands for host memory.
inline constexpr int host = -1;

/// Where a tensor's elements lie. It is the native form of `View`, and needs the GIL to be made or
/// destroyed.
struct tensor {
  /// Reads a `View`, which becomes the owner.
  static tensor from_view(nb::handle view);

  /// Makes a `View`, which holds `owner` and `memory`.
  [[nodiscard]] nb::object to_view() const;

  [[nodiscard]] bool on_host() const { return device == host; }
  [[nodiscard]] std::size_t bytes() const { return bytes_from(0); }

  /// The bytes of the elements along axis `first` and those after it.
  [[nodiscard]] std::size_t bytes_from(std::size_t first) const;

  /// Whether the elements along axis `first` and those after it are packed in row-major order.
  [[nodiscard]] bool is_contiguous_from(std::size_t first) const;

  /// The lowest address of a tensor that isn't empty, and the one after its highest.
  [[nodiscard]] std::pair<address, address> bounds() const;

  tensor_name name;
  nb::object owner;   ///< The framework's object.
  nb::object memory;  ///< What else keeps the elements alive, if anything.
  nb::object dtype;   ///< NumPy's.
  std::size_t item_bytes = 0;
  address data = 0;  ///< Of the element whose indices are all zero.
  std::vector<axis> axes;
  int device = host;
  address stream = 0;  ///< For device memory, the stream that has the earlier work on it.
  bool writable = false;
  bool from_torch = false;
};

/// One side of a copy: a tensor, or the rows of it that `indices` picks.
struct side {
  /// The extent of an axis of what is copied.
  [[nodiscard]] std::size_t extent(std::size_t which) const {
    return (which == 0 && indices ? *indices : elements).axes[which].extent;
  }

  tensor elements;
  std::optional<tensor> indices{};
};

struct copy_pair {
  [[nodiscard]] bool has_indices() const { return src.indices || dst.indices; }

  /// The tensor on whose stream the pair runs. Null if all of them are on the host.
  [[nodiscard]] const tensor* leader() const;

  /// Calls `function` for each of the two to four tensors, the destination first.
  template <class Function>
  void for_each_tensor(Function function) const {
    function(dst.elements);
    function(src.elements);
    if (dst.indices) function(*dst.indices);
    if (src.indices) function(*src.indices);
  }

  side src;
  side dst;
};

}  // namespace binding
