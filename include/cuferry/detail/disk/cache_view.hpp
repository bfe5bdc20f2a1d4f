#pragma once

#include <cuferry/detail/common/arithmetic.hpp>
#include <cuferry/detail/os/pages.hpp>

#include <sys/mman.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

CUFERRY_DETAIL_BEGIN

/// Tells which parts of a file the page cache holds, without reading any. Linux reports all of a
/// file as cached unless the process owns the file or could write to it.
class cache_view {
 public:
  cache_view(int file, std::uint64_t size) {
    void* const pages = ::mmap(nullptr, size, PROT_NONE, MAP_SHARED, file, 0);
    if (pages != MAP_FAILED) pages_ = mapping(static_cast<std::byte*>(pages), unmap{size});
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

 private:
  // Only `mincore` looks at this mapping. It is never read, so a file that shrinks raises no
  // `SIGBUS`.
  mapping pages_;
};

CUFERRY_DETAIL_END
