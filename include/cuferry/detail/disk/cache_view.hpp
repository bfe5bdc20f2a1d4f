#pragma once

#include <cuferry/detail/common/arithmetic.hpp>
#include <cuferry/detail/os/pages.hpp>

#include <sys/mman.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

CUFERRY_DETAIL_BEGIN

/// Tells which parts of a file the page cache holds, and adds others to it. Linux reports all of a
/// file as cached unless the process owns the file or could write to it.
class cache_view {
 public:
  cache_view(int file, std::uint64_t size) {
    void* const pages = ::mmap(nullptr, size, PROT_READ, MAP_SHARED, file, 0);
    if (pages != MAP_FAILED) pages_ = mapping(static_cast<std::byte*>(pages), unmap{size});
    if (pages_) ::madvise(pages, size, MADV_HUGEPAGE);
  }

  /// Whether more than half of the range's pages are cached. True too if the system doesn't tell.
  [[nodiscard]] bool holds_most_of(std::uint64_t offset, std::size_t bytes) const {
    const std::size_t lead = offset % page_size();
    std::vector<unsigned char> pages(round_up(lead + bytes, page_size()) / page_size());
    if (!pages_ || ::mincore(pages_.get() + offset - lead, lead + bytes, pages.data()) != 0)
      return true;
    const auto cached =
        std::count_if(pages.begin(), pages.end(), [](auto page) { return page & 1; });
    return 2 * static_cast<std::size_t>(cached) > pages.size();
  }

  /// Reads a range into the page cache in huge pages, where the system has those for files. A disk
  /// fills them faster than the small pages that `pread` starts with, and they are faster to read.
  void fetch(std::uint64_t offset, std::size_t bytes) const {
    constexpr int populate_read = 22;  // MADV_POPULATE_READ, which older headers lack.
    const std::size_t lead = offset % page_size();
    ::madvise(pages_.get() + offset - lead, lead + bytes, populate_read);
    ::madvise(pages_.get() + offset - lead, lead + bytes, MADV_DONTNEED);
  }

 private:
  // Only system calls look at this mapping. It is never read, so a file that shrinks raises no
  // `SIGBUS`.
  mapping pages_;
};

CUFERRY_DETAIL_END
