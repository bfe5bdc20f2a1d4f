#pragma once

#include <cuferry/detail/os/warm_pages.hpp>

#include <cstddef>
#include <memory>
#include <new>

CUFERRY_DETAIL_BEGIN

/// Ordinary memory with no particular contents. A large buffer reuses the pages of an earlier one,
/// or else asks for huge pages, which are much cheaper to touch for the first time.
class host_buffer {
 public:
  /// `alignment` is a power of two, and at most `huge_page`.
  host_buffer(std::size_t bytes, std::size_t alignment) {
    if (bytes >= huge_page) {
      pages_ = warm_pages::take(bytes, true);
    } else {
      const std::align_val_t aligned{alignment};
      small_ = {static_cast<std::byte*>(::operator new(bytes, aligned)), {aligned}};
    }
  }

  [[nodiscard]] std::byte* data() const { return pages_ ? pages_.get() : small_.get(); }

 private:
  struct aligned_delete {
    std::align_val_t alignment;
    void operator()(std::byte* data) const { ::operator delete(data, alignment); }
  };

  warm_pages::block pages_;
  std::unique_ptr<std::byte, aligned_delete> small_;
};

CUFERRY_DETAIL_END
