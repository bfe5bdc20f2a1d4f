#include <cuferry/detail/os/pages.hpp>
#include <cuferry/detail/shapes/host_copier.hpp>

#include <catch2/catch_get_random_seed.hpp>
#include <catch2/catch_test_macros.hpp>

#include <sys/mman.h>

#include <cstddef>
#include <cstring>
#include <random>
#include <vector>

#include "support/layouts.hpp"
#include "support/pattern.hpp"

TEST_CASE("the host copies any parts of a layout, and reads nothing beyond its source") {
  using namespace cuferry::detail;
  std::mt19937 random(Catch::getSeed());
  for (int round = 0; round < 300; ++round) {
    const std::size_t size = 1 + random() % 4 / 2 * (random() % 4);
    const support::random_layout given(random, 30'000, size, size);
    strides layout{size, {}};
    for (const auto& [extent, dst_stride, src_stride] : given.dimensions) {
      layout.dims.push_back(
          {extent, static_cast<std::size_t>(dst_stride), static_cast<std::size_t>(src_stride)});
    }
    // The source's highest byte is the last before a page that can't be read.
    const std::size_t span = layout.span(src_side);
    const std::size_t readable = round_up(span, page_size());
    const mapping pages = map_pages(readable + page_size());
    ::mprotect(pages.get() + readable, page_size(), PROT_NONE);
    std::byte* const src = pages.get() + readable - span;
    support::fill_pattern(src, span, 1);
    auto dst = support::pattern(2, given.dst_bytes);
    auto expected = dst;
    given.for_each([&](auto to, auto from) { std::memcpy(&expected[to], src + from, size); });

    layout.dst = address_of(&dst[given.dst_start]);
    layout.src = address_of(src + given.src_start);
    const host_copier copier(in_order_of(round % 2 == 0 ? dst_side : src_side, layout));
    for (std::size_t at = 0, part = 0; at < layout.bytes(); at += part) {
      part = std::min(layout.bytes() - at, 1 + random() % 20'000);
      copier.copy(caching::keep, {}, at, part);
    }
    CAPTURE(round, size, given.text());
    REQUIRE((dst == expected));
  }
}
