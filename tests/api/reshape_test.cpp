// Strides that run backward, short inner extents, and copies that pass through device scratch.

#include <cuferry/cuferry.h>

#include <cuda/std/mdspan>

#include <array>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <list>
#include <random>

#include "support/layouts.hpp"
#include "testing.hpp"

namespace {

/// Starts a copy of `count` pixels of three bytes, interleaved on the host and planar on the
/// device.
cuferry::transfer move_pixels(bool upload, std::byte* host, std::byte* device, int count,
                              const cuferry::policy& how, form call = form::async) {
  const cuda::std::mdspan interleaved(host, count, 3);
  const cuda::std::mdspan<std::byte, cuda::std::dextents<int, 2>, cuda::std::layout_left> planar(
      device, count, 3);
  if (call == form::async) {
    return upload ? cuferry::copy_async(interleaved, planar, how)
                  : cuferry::copy_async(planar, interleaved, how);
  }
  upload ? cuferry::copy(interleaved, planar, how) : cuferry::copy(planar, interleaved, how);
  return {};
}

bool are_planes_of(const buffer& device, const buffer& host) {
  const auto planes = contents(device);
  const std::size_t count = host.size() / 3;
  for (std::size_t i = 0; i < host.size(); ++i) {
    if (planes[i % 3 * count + i / 3] != host.data()[i]) return false;
  }
  return true;
}

/// An mdspan's layout that runs through a range from its end.
struct layout_reversed {
  template <class Extents>
  struct mapping : cuda::std::layout_right::mapping<Extents> {
    using layout_type = layout_reversed;
    using cuda::std::layout_right::mapping<Extents>::mapping;

    int operator()(int i) const { return this->extents().extent(0) - 1 - i; }
    static int stride(std::size_t) { return -1; }
  };
};

}  // namespace

TEST_CASE("elements of any size arrive along reversed, padded and reordered dimensions") {
  const auto choice = GENERATE(every_routing());
  std::mt19937 random(Catch::getSeed() + static_cast<unsigned>(choice));
  const stream own;
  const routed way(choice, cuferry::on(own).with(test_engine(1_MiB)));
  const cuferry_options options = way.how.options();
  for (int round = 0; round < 48; ++round) {
    const auto [to, from] = random_sides(random);
    const std::size_t size = std::array<std::size_t, 6>{1, 1, 2, 3, 4, 16}.at(random() % 6);
    const bool is_bulk = round % 3 == 0 && (to == memory::device) != (from == memory::device);
    const random_layout layout(random, is_bulk ? 400'000 / size : 6000, size, size);
    const mirror src(from, layout.src_bytes, 1);
    mirror dst(to, layout.dst_bytes, 2);
    layout.for_each([&](auto dst_at, auto src_at) { dst.expect(dst_at, src, src_at, size); });
    cuferry_transfer* started = nullptr;
    cuferry::throw_on_error(cuferry_copy_strided(
        dst.at(layout.dst_start), src.at(layout.src_start), size, layout.dimensions.data(),
        layout.dimensions.size(), &options, round % 2 == 0 ? &started : nullptr));
    cuferry::throw_on_error(cuferry_transfer_wait(&started));
    CAPTURE(choice, round, size, to, from, layout.text());
    REQUIRE(dst.first_wrong() == -1);
  }
}

TEST_CASE("an mdspan may have a negative stride") {
  const std::array<int, 4> host{1, 2, 3, 4};
  const std::array<int, 4> expected{4, 3, 2, 1};
  const buffer device(memory::device, sizeof host);
  using extents = cuda::std::dextents<int, 1>;
  cuferry::copy(cuda::std::mdspan<const int, extents, layout_reversed>(host.data(), 4),
                cuda::std::mdspan(reinterpret_cast<int*>(device.data()), 4));
  CHECK(contents(device) == contents(expected.data(), sizeof expected));
}

TEST_CASE("a reversed side may not overlap the other, or run below address zero") {
  const buffer device = device_pattern(1, 100);
  const auto refuses = [&](std::byte* dst, const cuferry_dimension& axis, const char* cause) {
    CHECK(cuferry_copy_strided(dst, device.data(), 1, &axis, 1, nullptr, nullptr) == -EINVAL);
    CHECK_THAT(cuferry_last_error(), ContainsSubstring(cause));
  };
  refuses(device.data() + 98, {50, -1, 1}, "the two sides overlap");
  refuses(device.data() + 50, {2, PTRDIFF_MIN / 2, 1}, "wrap the address space");
  refuses(device.data() + 50, {2, PTRDIFF_MIN, 1}, "overflows");
  refuses(nullptr, {50, -1, 1}, "the destination is null");
  CHECK(holds_pattern(contents(device), 1));
}

TEST_CASE("pixels that fill the scratch more than once become planes, and come back") {
  const memory kind = GENERATE(memory::pageable, memory::pinned);
  const form up = kind == memory::pinned ? form::blocking : form::async;
  const form down = kind == memory::pinned ? form::async : form::blocking;
  constexpr int count = 5'700'001;
  const buffer host(kind, 3UL * count);
  const buffer device(memory::device, host.size());
  const auto how = cuferry::policy().with(test_engine(16_MiB));
  fill_pattern(host, 1);
  move_pixels(true, host.data(), device.data(), count, how, up).wait();
  CHECK(are_planes_of(device, host));
  fill_pattern(host, 2);
  move_pixels(false, host.data(), device.data(), count, how, down).wait();
  CHECK(holds_pattern(host, 1));
}

TEST_CASE("more streams than there are slabs of scratch reshape at once, and none waits") {
  constexpr int count = 100'000;
  struct traffic {
    buffer host{memory::pinned, 3UL * count};
    buffer device{memory::device, host.size()};
    stream own;
  };
  const auto engine = test_engine();
  engine.prepare();
  const std::array<traffic, 7> all;
  std::list<hold> holds;
  std::list<cuferry::transfer> running;
  for (const traffic& each : all) {
    fill_pattern(each.host, running.size());
    if (&each != &all.back()) holds.emplace_back(each.own.get());
    running.push_back(move_pixels(true, each.host.data(), each.device.data(), count,
                                  cuferry::on(each.own).with(engine)));
  }
  CHECK(holds.front().holding());
  holds.clear();
  running.clear();
  for (const traffic& each : all) CHECK(are_planes_of(each.device, each.host));
}
