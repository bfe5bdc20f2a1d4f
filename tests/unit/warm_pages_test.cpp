#include <cuferry/detail/os/warm_pages.hpp>

#include <catch2/catch_test_macros.hpp>

#include <cstring>

#include "support/buffers.hpp"

using namespace cuferry::detail;

TEST_CASE("freed pages are reused, in parts and whole again") {
  auto whole = warm_pages::take(64 * mib, true);
  const std::byte* const start = whole.get();
  whole.reset();
  {
    const auto first = warm_pages::take(33 * mib, true);
    const auto second = warm_pages::take(30 * mib, false);
    CHECK(first.get() == start);
    CHECK(second.get() == start + 34 * mib);
  }
  CHECK(warm_pages::take(64 * mib, true).get() == start);
}

TEST_CASE("ever larger blocks keep no more than the largest") {
  const std::size_t before = support::resident_bytes();
  for (std::size_t bytes = 70 * mib; bytes <= 100 * mib; bytes += 6 * mib) {
    std::memset(warm_pages::take(bytes, true).get(), 1, bytes);
  }
  CHECK(support::resident_bytes() < before + 200 * mib);
}

TEST_CASE("Linux may take kept pages back") {
  constexpr int page_out = 21;  // MADV_PAGEOUT reclaims as a shortage of memory would.
  auto block = warm_pages::take(128 * mib, true);
  std::byte* const start = block.get();
  std::memset(start, 1, 128 * mib);
  block.reset();
  if (::madvise(start, 128 * mib, page_out) != 0)
    SKIP("Linux before 5.4 can't be asked to reclaim");
  CHECK(warm_pages::take(128 * mib, true).get()[64 * mib] == std::byte{0});
}
