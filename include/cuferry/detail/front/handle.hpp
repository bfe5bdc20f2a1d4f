#pragma once

#include <cuferry/detail/front/status_error.hpp>

#include <cstddef>
#include <memory>

CUFERRY_NAMESPACE_BEGIN

namespace detail {

/// A handle of the C API, and the memory that it keeps. Move-only, and empty once it is moved from.
template <class Handle>
class owned_memory {
 public:
  owned_memory() = default;

  /// `release` is stored, so the binary that made the handle releases it.
  owned_memory(Handle* handle, void (*release)(Handle*), void* data, std::size_t bytes)
      : handle_(handle, release), data_(data), bytes_(bytes) {}

  explicit operator bool() const { return handle_ != nullptr; }
  [[nodiscard]] void* data() const { return handle_ ? data_ : nullptr; }
  [[nodiscard]] std::size_t size() const { return handle_ ? bytes_ : 0; }

 private:
  std::unique_ptr<Handle, void (*)(Handle*)> handle_{nullptr, nullptr};
  void* data_ = nullptr;
  std::size_t bytes_ = 0;
};

/// Shares a new handle. If that fails, it releases the handle and throws in the name of `call`.
template <class Handle>
CUFERRY_PER_BINARY std::shared_ptr<Handle> share_handle(const char* call, Handle* handle,
                                                        void (*release)(Handle*)) {
  return with_errors_only(call, [&] { return std::shared_ptr<Handle>(handle, release); });
}

}  // namespace detail

CUFERRY_NAMESPACE_END
