#include <catch2/catch_test_macros.hpp>

#include <array>
#include <string>

#include "support/pattern.hpp"
#include "timing.hpp"

using namespace report;
using namespace support;

TEST_CASE("a race with no time has three rounds in changing order, and gives medians") {
  std::string order;
  const auto scripted = [&](char name, std::array<double, 3> times) {
    return [&order, name, times] {
      order += name;
      return times.at((order.size() - 1) / 2);
    };
  };
  const race_result result = race({scripted('a', {9, 1, 2}), scripted('b', {5, 6, 4})}, 0);
  CHECK(order == "abbaab");
  CHECK(result.medians == std::vector<double>{2, 5});
}

TEST_CASE("a race of quick rivals ends before its time") {
  CHECK(race({[] { return 1.0; }}, 1e6).rounds == 1001);
}

TEST_CASE("buffers fit the smaller of the two memories") {
  CHECK(buffer_bytes(100_GiB, 100_GiB) == 1_GiB);
  CHECK(buffer_bytes(1_GiB, 100_GiB) == 128_MiB);
  CHECK(buffer_bytes(100_GiB, 600_MiB) == 256_MiB);
  CHECK(buffer_bytes(0, 0) == least_bytes);
}

TEST_CASE("copies are smaller on a slower machine") {
  CHECK(copy_bytes(5e9, 1_GiB) == 1_GiB);
  CHECK(copy_bytes(5e9, 64_MiB) == 64_MiB);
  CHECK(copy_bytes(0.2e9, 1_GiB) == 32_MiB);
  CHECK(copy_bytes(1, 1_GiB) == least_bytes);
}
