#include <cuferry/detail/cpu/line_copy.hpp>

#include <catch2/catch_test_macros.hpp>

#include <cstring>

#include "support/pattern.hpp"

using namespace cuferry::detail;

namespace {

bool acts_like_memcpy(caching mode) {
  for (const std::size_t bytes : {0U, 1U, 63U, 64U, 65U, 200U, 9001U}) {
    for (std::size_t dst_offset = 0; dst_offset < 65; ++dst_offset) {
      // Sized exactly, so that the address sanitizer sees a read past the end.
      const std::size_t src_offset = dst_offset * 7 % 64 + 1;
      const auto src = support::pattern(1, src_offset + bytes);
      auto expected = support::pattern(2, dst_offset + bytes + 64);
      auto actual = expected;
      std::memcpy(expected.data() + dst_offset, src.data() + src_offset, bytes);
      finish_lines();
      copy_lines(mode, actual.data() + dst_offset, src.data() + src_offset, bytes);
      finish_lines();
      if (actual != expected) return false;
    }
  }
  return true;
}

}  // namespace

TEST_CASE("every way of copying lines acts like memcpy") {
  CHECK(acts_like_memcpy(caching::keep));
  CHECK(acts_like_memcpy(caching::demote));
  CHECK(acts_like_memcpy(caching::bypass));
  CHECK(acts_like_memcpy(caching::bypass_demote_source));
}
