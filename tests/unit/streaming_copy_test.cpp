#include <cuferry/detail/host/streaming_copy.hpp>

#include <catch2/catch_test_macros.hpp>

#include <cstring>

#include "support/pattern.hpp"

using namespace cuferry::detail;

namespace {

template <class Copy>
bool acts_like_memcpy(const Copy& copy) {
  for (const std::size_t bytes : {0U, 1U, 63U, 64U, 65U, 200U, 9001U}) {
    for (std::size_t dst_offset = 0; dst_offset < 65; ++dst_offset) {
      // Sized exactly, so that the address sanitizer sees a read past the end.
      const std::size_t src_offset = dst_offset * 7 % 64 + 1;
      const auto src = support::pattern(1, src_offset + bytes);
      auto expected = support::pattern(2, dst_offset + bytes + 64);
      auto actual = expected;
      std::memcpy(expected.data() + dst_offset, src.data() + src_offset, bytes);
      copy(actual.data() + dst_offset, src.data() + src_offset, bytes);
      if (actual != expected) return false;
    }
  }
  return true;
}

}  // namespace

TEST_CASE("every streaming copy that this CPU can run acts like memcpy") {
  CHECK(acts_like_memcpy(streaming_copy));
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx")) {
    CHECK(acts_like_memcpy([](auto... args) { streaming_copy_with(stream_lines_avx, args...); }));
  }
#endif
}
