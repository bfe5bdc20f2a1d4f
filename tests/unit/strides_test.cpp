#include <cuferry/detail/machine/mappings.hpp>
#include <cuferry/detail/shapes/piece_list.hpp>
#include <cuferry/detail/shapes/strides.hpp>

#include <catch2/catch_test_macros.hpp>

#include <sys/mman.h>

#include <algorithm>
#include <vector>

using namespace cuferry::detail;

TEST_CASE("dimensions merge only where both sides continue") {
  const strides dense = in_order_of(dst_side, {4, {{5, 120, 120}, {1, 7, 9}, {30, 4, 4}}});
  CHECK(dense.width == 600);
  CHECK(dense.dims.empty());

  const strides padded = in_order_of(dst_side, {4, {{2, 600, 640}, {5, 120, 128}, {30, 4, 4}}});
  CHECK(padded.width == 120);
  REQUIRE(padded.dims.size() == 1);
  CHECK(padded.dims[0].extent == 10);
  CHECK(padded.span(src_side) == 9 * 128 + 120);
  CHECK(with_wire_as(src_side, padded).dims.empty());
  CHECK(with_wire_as(dst_side, padded).dma_calls() == 1);
}

TEST_CASE("any part of the wire is a partial row, whole rows and a partial row") {
  const strides layout{10, {{4, 100, 20}, {3, 1000, 200}}};
  std::vector<std::vector<std::size_t>> blocks;
  for_each_block(layout, {}, 25, 50, [&](const row_copy& block) {
    blocks.push_back({address_of(block.dst), address_of(block.src), block.width, block.height});
  });
  CHECK(blocks == std::vector<std::vector<std::size_t>>{
                      {205, 45, 5, 1}, {300, 60, 10, 1}, {1000, 200, 10, 3}, {1300, 260, 5, 1}});
}

TEST_CASE("DMA gets wide rows and few rows, but not many narrow ones or many planes") {
  CHECK(suits_dma({4096, {{100'000, 8192, 4096}}}));
  CHECK(suits_dma({8, {{100, 32, 8}}}));
  CHECK_FALSE(suits_dma({8, {{100'000, 32, 8}}}));
  CHECK_FALSE(suits_dma({4096, {{2, 8192, 4096}, {1000, 20'000, 8192}}}));
  CHECK(strides{8, {{5, std::size_t{1} << 31, 8}}}.dma_calls() == 5);
}

TEST_CASE("a staged piece has its device side's alignment on the wire") {
  piece_list list({{memory_kind::device, reach::kernel}, {memory_kind::pageable, reach::kernel}});
  for (const auto& [device, bytes] :
       {std::pair<std::size_t, std::size_t>{1003, 10}, {1013, 20}, {5001, 7}}) {
    list.add({pointer_to(device), nullptr, bytes}, 1000);
  }
  std::vector<std::size_t> starts;
  list.for_each_part(0, list.wire_bytes(), [&](const byte_copy&, std::size_t at, const byte_copy*) {
    starts.push_back(at);
  });
  CHECK(starts == std::vector<std::size_t>{11, 21, 41});
  CHECK(list.runs() == 2);
  CHECK(list.bytes() == 37);

  // A neighbour in another mapping is kept apart.
  list.add({pointer_to(5008), nullptr, 1}, 5008);
  CHECK(list.wire_bytes() == 48 + 16 + 1);
  CHECK(list.runs() == 3);
}

TEST_CASE("the readable mappings hold the stack, and not a reservation") {
  void* const reserved = ::mmap(nullptr, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  const auto mappings = readable_mappings();
  const auto listed = [&](const void* pointer) {
    return std::any_of(mappings.begin(), mappings.end(), [&](const address_range& each) {
      return each.contains(address_of(pointer));
    });
  };
  CHECK(listed(&mappings));
  CHECK_FALSE(listed(reserved));
  ::munmap(reserved, 4096);
}
