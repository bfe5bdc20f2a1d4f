#include "huge_pages.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <memory>

namespace run {
namespace {

bool huge_pages_come_on_request() {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(
      std::fopen("/sys/kernel/mm/transparent_hugepage/enabled", "re"), std::fclose);
  std::array<char, 64> line{};
  return file && std::fgets(line.data(), line.size(), file.get()) != nullptr &&
         std::strstr(line.data(), "[madvise]") != nullptr;
}

}  // namespace

huge_page_advice::huge_page_advice(void* data, std::size_t bytes) {
  static const bool on_request = huge_pages_come_on_request();
  // A mapped block follows a header in its mapping's first page. The header holds its own offset in
  // the mapping, and then the size of the rest with three flags, of which only "mapped" is set.
  std::array<std::size_t, 2> header{};
  constexpr std::size_t is_mapped = 2;
  const auto page = static_cast<std::size_t>(::getpagesize());
  const std::size_t offset = reinterpret_cast<std::uintptr_t>(data) % page;
  if (!on_request || offset < sizeof header) return;
  mapping_ = static_cast<char*>(data) - offset;
  std::memcpy(header.data(), mapping_ + offset - sizeof header, sizeof header);

  const std::size_t length = header[0] + (header[1] ^ is_mapped);
  const bool is_whole_block = header[0] == offset - sizeof header && length % page == 0 &&
                              length >= offset + bytes && length <= offset + bytes + 2 * page;
  if (is_whole_block && ::madvise(mapping_, length, MADV_HUGEPAGE) == 0) length_ = length;
}

huge_page_advice::~huge_page_advice() {
  // The pages that are there by now stay huge.
  if (length_ != 0) ::madvise(mapping_, length_, MADV_NOHUGEPAGE);
}

}  // namespace run
