#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>

namespace run {

/// A smaller block may not hold a single aligned huge page.
inline constexpr std::size_t least_huge_block = std::size_t{4} << 20;

/// Asks for huge pages if a download is about to fill the whole of a block that glibc's `malloc`
/// has mapped by itself. New huge pages are filled and freed much faster than small ones.
///
/// That is the one case in which the advice can't harm the program: the download touches every page
/// anyway, and the advice goes with the block. On any other memory it would stay for good, and
/// split a mapping that the program may want to give to `mremap`.
inline void advise_huge_pages_if_whole_block(void* data, std::size_t bytes) {
  // Such a block follows a header in its mapping's first page. The header holds its own offset in
  // the mapping, and then the size of the rest with three flags, of which only "mapped" is set.
  std::array<std::size_t, 2> header{};
  constexpr std::size_t is_mapped = 2;
  const auto page = static_cast<std::size_t>(::getpagesize());
  const std::size_t offset = reinterpret_cast<std::uintptr_t>(data) % page;
  if (offset < sizeof header) return;
  char* const start = static_cast<char*>(data) - offset;
  std::memcpy(header.data(), start + offset - sizeof header, sizeof header);

  const std::size_t length = header[0] + (header[1] ^ is_mapped);
  if (header[0] == offset - sizeof header && length % page == 0 && length >= offset + bytes &&
      length <= offset + bytes + 2 * page) {
    ::madvise(start, length, MADV_HUGEPAGE);
  }
}

}  // namespace run
