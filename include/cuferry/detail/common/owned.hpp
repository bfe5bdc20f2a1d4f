#pragma once

// Owning pointers. Each type of `std::unique_ptr` or `std::make_shared` is some fifty functions,
// which every translation unit that calls `memcpy` would have to compile.

#include <cuferry/version.hpp>

#include <cstddef>
#include <memory>
#include <type_traits>

CUFERRY_NAMESPACE_BEGIN
namespace detail {

/// As much of `std::unique_ptr` as we use.
template <class T, class Release = std::default_delete<T>>
class owned {
 public:
  owned() = default;
  owned(std::nullptr_t) {}
  explicit owned(T* pointer) : pointer_(pointer) {}
  owned(T* pointer, Release how) : pointer_(pointer), release_(static_cast<Release&&>(how)) {}

  owned(owned&& other) noexcept
      : pointer_(other.release()), release_(static_cast<Release&&>(other.release_)) {}

  owned& operator=(owned&& other) noexcept {
    owned incoming(static_cast<owned&&>(other));  // What this owns may own `other`.
    reset();
    pointer_ = incoming.release();
    release_ = static_cast<Release&&>(incoming.release_);
    return *this;
  }

  ~owned() { reset(); }

  void reset() noexcept {  // NOLINT(bugprone-exception-escape): the driver is loaded by then
    if (pointer_ != nullptr) release_(release());
  }

  T* release() noexcept {
    T* const pointer = pointer_;
    pointer_ = nullptr;
    return pointer;
  }

  explicit operator bool() const { return pointer_ != nullptr; }
  [[nodiscard]] T* get() const { return pointer_; }
  [[nodiscard]] const Release& releaser() const { return release_; }
  T& operator*() const { return *pointer_; }
  T* operator->() const { return pointer_; }

 private:
  T* pointer_ = nullptr;
  Release release_{};
};

/// Shares a new object. All types have one kind of control block this way.
template <class Release = void, class T>
std::shared_ptr<T> share(T* object) {
  using release = std::conditional_t<std::is_void_v<Release>, std::default_delete<T>, Release>;
  void (*const end)(void*) = [](void* ended) { release()(static_cast<T*>(ended)); };
  return {std::shared_ptr<void>(static_cast<void*>(object), end), object};
}

}  // namespace detail
CUFERRY_NAMESPACE_END
