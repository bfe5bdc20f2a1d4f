#pragma once

#include <cuferry/detail/common/macros.hpp>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <type_traits>
#include <utility>
#include <variant>

CUFERRY_NAMESPACE_BEGIN

/// Names a file: by a path or anything that converts to one, or by a descriptor, which stays the
/// caller's.
class file_ref {
 public:
  template <class Path,
            std::enable_if_t<std::is_convertible_v<Path, std::filesystem::path>, int> = 0>
  file_ref(Path&& path) : named_(std::filesystem::path(std::forward<Path>(path))) {}

  file_ref(int descriptor) : named_(descriptor) {}

  /// Null for a descriptor.
  [[nodiscard]] const std::filesystem::path* path() const { return std::get_if<0>(&named_); }
  [[nodiscard]] int descriptor() const { return std::get<1>(named_); }

 private:
  std::variant<std::filesystem::path, int> named_;
};

/// Memory of any kind, and its place in a file.
template <class Void>
struct basic_file_entry {
  Void* data;
  std::uint64_t offset;
  std::size_t bytes;

  template <class Const, std::enable_if_t<std::is_same_v<Const, const void>, int> = 0>
  operator basic_file_entry<Const>() const {
    return {data, offset, bytes};
  }
};

using file_entry = basic_file_entry<void>;
/// Only for writing a file.
using const_file_entry = basic_file_entry<const void>;

struct file_options {
  /// Whether a write ends only once the file would survive a power failure.
  bool sync = true;

  /// Called by a blocking call, on its own thread, as the entries' bytes get done. It may call
  /// CUDA, and throwing from it cancels the call.
  std::function<void(std::uint64_t done, std::uint64_t total)> progress = nullptr;

  /// Whether large synced writes, and reads of a file that has no room in the page cache, bypass
  /// that cache.
  bool direct_io = true;
};

CUFERRY_NAMESPACE_END
