#include "huge_pages.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <string>

#include "../request.hpp"

namespace run {
namespace {

constexpr std::size_t huge_page = std::size_t{2} << 20;

/// Each range that has had advice stays a mapping of its own, and a process may have only about
/// 65,000 of those. So advice is given only this far into the heap.
constexpr std::size_t max_advised_heap = std::size_t{32} << 30;

struct page_range {
  char* start = nullptr;
  std::size_t length = 0;
};

/// The first line of a file that holds `word`, or an empty one.
std::string line_with(const char* path, const char* word) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (line.find(word) != std::string::npos) return line;
  }
  return {};
}

/// The block's mapping, if the range is the whole of a block that `malloc` has mapped by itself.
page_range whole_mapped_block(char* data, std::size_t bytes) {
  // Such a block follows a header in its mapping's first page. The header holds its own offset in
  // the mapping, and then the size of the rest with three flags, of which only "mapped" is set.
  std::array<std::size_t, 2> header{};
  constexpr std::size_t is_mapped = 2;
  const auto page = static_cast<std::size_t>(::getpagesize());
  const std::size_t offset = address_of(data) % page;
  if (offset < sizeof header) return {};
  std::memcpy(header.data(), data - sizeof header, sizeof header);
  const std::size_t length = header[0] + (header[1] ^ is_mapped);
  const bool is_whole = header[0] == offset - sizeof header && length % page == 0 &&
                        length >= offset + bytes && length <= offset + bytes + 2 * page;
  return is_whole ? page_range{data - offset, length} : page_range{};
}

/// The huge pages within the range, if it lies in the main heap and looks untouched.
page_range new_pages_of_heap(char* data, std::size_t bytes) {
  static const std::uintptr_t heap =
      std::strtoull(line_with("/proc/self/maps", " [heap]").c_str(), nullptr, 16);
  const std::uintptr_t end = address_of(data) + bytes;
  if (heap == 0 || address_of(data) < heap || end > address_of(::sbrk(0)) ||
      end - heap > max_advised_heap) {
    return {};
  }
  const std::size_t skip = (huge_page - address_of(data) % huge_page) % huge_page;
  const page_range inside{data + skip, (bytes - skip) / huge_page * huge_page};
  unsigned char is_resident = 1;
  ::mincore(inside.start + inside.length / 2, 1, &is_resident);
  return (is_resident & 1) == 0 ? inside : page_range{};
}

}  // namespace

huge_page_advice::huge_page_advice(void* data, std::size_t bytes) {
  static const bool come_on_request =
      !line_with("/sys/kernel/mm/transparent_hugepage/enabled", "[madvise]").empty();
  if (!come_on_request) return;
  page_range pages = new_pages_of_heap(static_cast<char*>(data), bytes);
  if (pages.length == 0) pages = whole_mapped_block(static_cast<char*>(data), bytes);
  if (pages.length == 0 || ::madvise(pages.start, pages.length, MADV_HUGEPAGE) != 0) return;
  start_ = pages.start;
  length_ = pages.length;
}

huge_page_advice::~huge_page_advice() {
  // The pages that are there by now stay huge.
  if (length_ != 0) ::madvise(start_, length_, MADV_NOHUGEPAGE);
}

}  // namespace run
