#include <cuferry/detail/file/windows.hpp>

#include <catch2/catch_test_macros.hpp>

#include <array>
#include <vector>

TEST_CASE("windows bridge short gaps, end at round offsets and part entries that overlap") {
  using namespace cuferry::detail;
  const std::vector<file_part> entries{{nullptr, 3, 10, false},
                                       {nullptr, 18, 100, false},
                                       {nullptr, 124, 6, false},
                                       {nullptr, 126, 2, false}};
  std::vector<std::array<std::size_t, 3>> found;
  for (const window& each : plan_windows(entries, 100, 5)) {
    found.push_back({each.offset, each.bytes, each.payload});
  }
  CHECK(found == std::vector<std::array<std::size_t, 3>>{
                     {3, 97, 92}, {100, 18, 18}, {124, 6, 6}, {126, 2, 2}});
}
