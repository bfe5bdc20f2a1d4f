#include <cuferry/detail/staging/chunk_plan.hpp>
#include <cuferry/detail/staging/chunk_sizes.hpp>

#include <catch2/catch_get_random_seed.hpp>
#include <catch2/catch_test_macros.hpp>

#include <algorithm>
#include <random>
#include <vector>

#include "support/buffers.hpp"

using namespace cuferry::detail;

namespace {

/// Address space for rings, which the plans never touch.
std::byte* arena() {
  static const support::buffer pages(support::memory::pageable, 128 * mib);
  return pages.data();
}

std::vector<chunk> plan_in_full_ring(direction way, std::size_t bytes) {
  const std::vector<ring_part> ring{{arena(), 16 * mib},
                                    {arena() + 32 * mib, 16 * mib},
                                    {arena() + 64 * mib, 16 * mib},
                                    {arena() + 96 * mib, 16 * mib}};
  return plan_chunks(bytes, 0, choose_chunk_sizes(way, bytes, false, {16, true}), ring);
}

bool is_sound(const std::vector<chunk>& chunks, std::size_t bytes,
              const std::vector<ring_part>& ring) {
  std::size_t offset = 0;
  for (std::size_t i = 0; i < chunks.size(); ++i) {
    const chunk& c = chunks[i];
    const auto holds = [&](const ring_part& part) {
      return part.data <= c.slot && c.slot + c.bytes <= part.data + part.bytes;
    };
    if (c.offset != offset || c.bytes == 0 || c.phase >= c.slice) return false;
    if (c.after > i || (i > 0 && c.after < chunks[i - 1].after)) return false;
    if (std::none_of(ring.begin(), ring.end(), holds)) return false;
    for (std::size_t live = c.after; live < i; ++live) {
      const chunk& other = chunks[live];
      if (c.slot < other.slot + other.bytes && other.slot < c.slot + c.bytes) return false;
    }
    offset += c.bytes;
  }
  return offset == bytes;
}

}  // namespace

TEST_CASE("chunks cover a transfer, stay in the ring, and never share a slot that is in use") {
  std::mt19937_64 random(Catch::getSeed());
  for (int trial = 0; trial < 2000; ++trial) {
    std::vector<ring_part> ring(1 + random() % 4);
    for (std::size_t i = 0; i < ring.size(); ++i) {
      ring[i] = {arena() + i * 32 * mib, tuning::min_ring * (1 + random() % (64U >> random() % 7))};
    }
    const std::size_t bytes = 1 + random() % (512 * mib >> random() % 28);
    const auto way = random() % 2 == 0 ? direction::upload : direction::download;
    const chunk_sizes sizes =
        choose_chunk_sizes(way, bytes, random() % 2 == 0, {1 + random() % 16, random() % 2 == 0});
    const std::size_t lead = random() % sizes.min_chunk;
    CAPTURE(trial, bytes, lead);
    REQUIRE(is_sound(plan_chunks(bytes, lead, sizes, ring), bytes, ring));
  }
}

TEST_CASE("chunk sizes ramp up, and a download's ramp down again") {
  for (const auto way : {direction::upload, direction::download}) {
    const auto chunks = plan_in_full_ring(way, 1024 * mib);
    CHECK(chunks.front().bytes <= mib);
    CHECK(chunks[chunks.size() / 2].bytes == tuning::max_chunk);
  }
  CHECK(plan_in_full_ring(direction::download, 1024 * mib).back().bytes <= mib);
}

TEST_CASE("untouched memory is cut at the boundaries of its page tables") {
  const std::size_t bytes = 500 * mib;
  const std::size_t lead = 1 * mib + 16;
  const chunk_sizes sizes = choose_chunk_sizes(direction::download, bytes, true, {16, true});
  for (const chunk& c : plan_chunks(bytes, lead, sizes, {{arena(), 64 * mib}})) {
    CHECK(c.slice == 2 * mib);
    CHECK(c.phase == (c.offset == 0 ? lead : 0));
  }
}

TEST_CASE("lines are demoted only where the CPU can, and has threads to spare") {
  CHECK(choose_chunk_sizes(direction::upload, 100 * mib, false, {16, true}).lines ==
        caching::demote);
  CHECK(choose_chunk_sizes(direction::upload, 100 * mib, false, {16, false}).lines ==
        caching::bypass);
  CHECK(choose_chunk_sizes(direction::upload, 100 * mib, false, {4, true}).lines ==
        caching::bypass);
}

TEST_CASE("a long upload that can't demote keeps its lines, unless it has very few threads") {
  const chunk_sizes rank = choose_chunk_sizes(direction::upload, 256 * mib, false, {4, true});
  CHECK(rank.lines == caching::keep);
  CHECK(rank.max_ring == 32 * mib);
  CHECK(choose_chunk_sizes(direction::upload, 256 * mib, false, {2, true}).lines ==
        caching::bypass);
}

TEST_CASE("an upload skips demoting only far from its ends, and in a large ring") {
  CHECK(upload_lines_at(caching::demote, 500 * mib, 1000 * mib, 64 * mib) == caching::keep);
  CHECK(upload_lines_at(caching::demote, 1 * mib, 1000 * mib, 64 * mib) == caching::demote);
  CHECK(upload_lines_at(caching::demote, 999 * mib, 1000 * mib, 64 * mib) == caching::demote);
  CHECK(upload_lines_at(caching::demote, 500 * mib, 1000 * mib, 8 * mib) == caching::demote);
  CHECK(upload_lines_at(caching::bypass, 500 * mib, 1000 * mib, 64 * mib) == caching::bypass);
}

TEST_CASE("a demoted ring is a small part of its transfer") {
  CHECK(choose_chunk_sizes(direction::upload, 16 * mib, false, {16, true}).max_ring == 8 * mib);
  CHECK(choose_chunk_sizes(direction::upload, 100 * mib, false, {16, true}).max_ring == 16 * mib);
  CHECK(choose_chunk_sizes(direction::upload, 9000 * mib, false, {16, true}).max_ring == 32 * mib);
}

TEST_CASE("a ring takes what it needs, within its limit and its share of what is free") {
  CHECK(ring_bytes(1, 256 * mib, 64 * mib) == tuning::min_ring);
  CHECK(ring_bytes(3 * mib, 256 * mib, 64 * mib) == 4 * mib);
  CHECK(ring_bytes(SIZE_MAX, 256 * mib, 64 * mib) == 64 * mib);
  CHECK(ring_bytes(SIZE_MAX, 64 * mib, 64 * mib) == 20 * mib);
  CHECK(ring_bytes(SIZE_MAX, 0, 64 * mib) == tuning::min_ring);
}

TEST_CASE("there is always a worker, and the caller keeps a CPU if there are two") {
  CHECK(default_workers(1) == 1);
  CHECK(default_workers(2) == 1);
  CHECK(default_workers(8) == 7);
  CHECK(default_workers(256) == 15);
}
