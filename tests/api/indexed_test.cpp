// Rows that indices pick.

#include <cuda/std/array>
#include <cuda/std/mdspan>
#include <cuda/std/span>

#include <algorithm>
#include <array>
#include <cstdint>
#include <functional>
#include <numeric>
#include <random>

#include "testing.hpp"

namespace {

using cuda::std::span;
using table_extents = cuda::std::dextents<std::size_t, 2>;

auto table_in(std::byte* data, std::size_t count, std::size_t width, std::size_t pitch) {
  const cuda::std::layout_stride::mapping layout(table_extents(count, width),
                                                 cuda::std::array<std::size_t, 2>{pitch, 1});
  return cuda::std::mdspan(data, layout);
}

/// `count` different numbers below `limit`, in a random order.
template <class Index>
std::vector<Index> distinct_indices(std::size_t count, std::size_t limit, unsigned seed) {
  std::vector<Index> all(limit);
  std::iota(all.begin(), all.end(), Index{0});
  std::shuffle(all.begin(), all.end(), std::mt19937(seed));
  all.resize(count);
  return all;
}

/// Indices in memory of any kind.
template <class Index>
struct index_list {
  index_list(memory kind, std::vector<Index> given)
      : values(std::move(given)), held(kind, values.size() * sizeof(Index)) {
    cuferry::memcpy(held.data(), values.data(), held.size());
  }

  [[nodiscard]] Index* data() const { return reinterpret_cast<Index*>(held.data()); }
  [[nodiscard]] std::size_t size() const { return values.size(); }

  std::vector<Index> values;
  buffer held;
};

enum class picked { source, destination, both };

struct indexed_case {
  memory dst;
  memory src;
  memory indices;
  picked sides;
  std::size_t count;
  std::size_t width;
  std::size_t padding;
};

/// Checks every byte of the destination's table, also those that must stay as they were.
void check_indexed_copy(const indexed_case& given, form call, const cuferry::policy& how) {
  const auto [dst_kind, src_kind, index_kind, sides, count, width, padding] = given;
  CAPTURE(dst_kind, src_kind, index_kind, sides, count, width, padding, call);
  const std::size_t pitch = width + padding;
  const std::size_t all = 2 * count + 1;
  mirror dst(dst_kind, all * pitch, 1);
  const mirror src(src_kind, all * pitch, 2);
  const index_list to(index_kind, distinct_indices<std::int32_t>(count, all, 1));
  const index_list from(index_kind, distinct_indices<std::uint64_t>(count, all, 2));
  for (std::size_t i = 0; i < count; ++i) {
    dst.expect((sides == picked::source ? i : static_cast<std::size_t>(to.values[i])) * pitch, src,
               (sides == picked::destination ? i : from.values[i]) * pitch, width);
  }
  const auto copy = [&](const auto& source, const auto& destination) {
    if (call == form::async) return cuferry::copy_async(source, destination, how).wait();
    cuferry::copy(source, destination, how);
  };
  const auto src_rows = cuferry::rows(table_in(src.at(0), all, width, pitch), from);
  const auto dst_rows = cuferry::rows(table_in(dst.at(0), all, width, pitch), to);
  if (sides == picked::source) copy(src_rows, table_in(dst.at(0), count, width, pitch));
  if (sides == picked::destination) copy(table_in(src.at(0), count, width, pitch), dst_rows);
  if (sides == picked::both) copy(src_rows, dst_rows);
  CHECK(dst.first_wrong() == -1);
}

std::string refusal_of(const std::function<void()>& action) {
  const cuferry::error thrown = error_from(action);
  CHECK(thrown.code() == std::errc::invalid_argument);
  return thrown.what();
}

}  // namespace

TEST_CASE("indices pick rows on either side, between all kinds of memory and by every route") {
  const stream own;
  const routed route(GENERATE(every_routing()), cuferry::on(own).with(test_engine()));
  const form call = GENERATE(form::blocking, form::async);
  for (const auto& [dst, src] :
       {std::pair{memory::device, memory::pageable}, std::pair{memory::pageable, memory::device},
        std::pair{memory::device, memory::pinned}, std::pair{memory::pinned, memory::device},
        std::pair{memory::device, memory::device}, std::pair{memory::pageable, memory::pinned},
        std::pair{memory::managed, memory::pageable}}) {
    for (const memory indices : {memory::pageable, memory::device}) {
      for (const picked sides : {picked::source, picked::destination, picked::both}) {
        check_indexed_copy({dst, src, indices, sides, 100, 48, 0}, call, route.how);
        check_indexed_copy({dst, src, indices, sides, 3, 7, 2}, call, route.how);
      }
    }
  }
}

TEST_CASE("rows of any width cross the borders of chunks and launches") {
  const stream own;
  const cuferry::policy how = cuferry::on(own).with(test_engine(2_MiB));
  const auto [count, width, padding] =
      GENERATE(table<std::size_t, std::size_t, std::size_t>({{1, 1, 0},
                                                             {20'000, 2, 0},
                                                             {17'000, 100, 4},
                                                             {9000, 400, 0},
                                                             {700, 4099, 1},
                                                             {3, 1_MiB + 8, 0}}));
  const memory host = GENERATE(memory::pageable, memory::pinned);
  for (const memory indices : {memory::pinned, memory::device}) {
    for (const picked sides : {picked::source, picked::destination, picked::both}) {
      const form call = sides == picked::both ? form::async : form::blocking;
      check_indexed_copy({memory::device, host, indices, sides, count, width, padding}, call, how);
      check_indexed_copy({host, memory::device, indices, sides, count, width, padding}, call, how);
    }
  }
}

TEST_CASE("a table of any rank goes to a range, and a source may name a row twice") {
  std::vector<short> values(24);
  std::iota(values.begin(), values.end(), short{0});
  const buffer device(memory::device, 18 * sizeof(short));
  const span gathered(reinterpret_cast<short*>(device.data()), 18);
  cuferry::copy(cuferry::rows(cuda::std::mdspan(values.data(), 4, 2, 3), std::array{3U, 0U, 3U}),
                gathered);
  std::array<short, 3> back{};
  cuferry::copy(cuferry::rows(cuda::std::mdspan(gathered.data(), 18), std::array{17L, 7L, 0L}),
                back);
  CHECK(back == std::array<short, 3>{23, 1, 18});
  cuferry::copy(cuferry::rows(cuda::std::mdspan(values.data(), 4, 6), std::vector<int>()),
                span<short>());
}

TEST_CASE("indices on the device are read in stream order, and those on the host in the call") {
  const cuferry::engine engine = test_engine();
  engine.prepare();
  const buffer table(memory::pinned, 100 * 64UL);
  fill_pattern(table, 1);
  const buffer device(memory::device, 50 * 64UL);
  const index_list on_device(memory::device, std::vector<int>(50, 1 << 30));
  std::vector<int> on_host(50, 0);
  const bool from_device = GENERATE(true, false);
  held_stream held;
  cuda_try(cudaMemsetAsync(on_device.data(), 0, on_device.held.size(), held.get()));
  const span indices(from_device ? on_device.data() : on_host.data(), 50);
  auto gathering = cuferry::copy_async(cuferry::rows(table_in(table.data(), 100, 64, 64), indices),
                                       device, cuferry::on(held).with(engine));
  CHECK(held.holding());
  std::fill(on_host.begin(), on_host.end(), -1);
  held.release();
  gathering.wait();
  CHECK(contents(device.data() + 49 * 64UL, 64) == contents(table.data(), 64));
}

TEST_CASE("an index outside its table is named, and nothing outside the table is touched") {
  const cuferry::engine engine = test_engine();
  const stream own;
  const routed route(GENERATE(routing::automatic, routing::no_kernels),
                     cuferry::on(own).with(engine));
  const memory where = GENERATE(memory::pageable, memory::device);
  const memory host = GENERATE(memory::pageable, memory::pinned);
  const std::int64_t bad = GENERATE(as<std::int64_t>{}, 200, -1, std::int64_t{1} << 32);
  auto values = distinct_indices<std::int64_t>(200, 200, 1);
  values[137] = bad;
  const index_list indices(where, values);
  const buffer src(host, 200 * 64UL);
  fill_pattern(src, 1);
  const mirror dst(memory::device, 202 * 64UL, 2);
  const auto rows = cuferry::rows(table_in(dst.at(64), 200, 64, 64), indices);
  const std::string message = "the destination's index at position 137";
  CHECK_THAT(refusal_of([&] { cuferry::copy(src, rows, route.how); }), ContainsSubstring(message));
  CHECK_THAT(refusal_of([&] { cuferry::copy_async(src, rows, route.how).wait(); }),
             ContainsSubstring(message));
  CHECK_THAT(refusal_of([&] { cuferry::copy(rows, src, route.how); }),
             ContainsSubstring("the source's index at position 137"));
  const std::vector<std::byte> after = contents(dst.actual);
  CHECK(std::equal(after.begin(), after.begin() + 64, dst.expected.begin()));
  CHECK(std::equal(after.end() - 64, after.end(), dst.expected.end() - 64));
  if (where == memory::pageable) CHECK(dst.first_wrong() == -1);
  engine.check();
  check_indexed_copy({memory::device, host, where, picked::both, 200, 64, 0}, form::async,
                     route.how);
}

TEST_CASE("a detached copy's bad index reaches the engine, whatever follows it") {
  cuferry::config settings;
  settings.on_error = [](const cuferry::error&) {};
  const cuferry::engine engine(settings);
  const stream own;
  const cuferry::policy how = cuferry::on(own).with(engine);
  const buffer table(memory::pinned, 640);
  const buffer device(memory::device, 128);
  const index_list indices(memory::device, std::vector{0, -5});
  cuferry::copy_async(cuferry::rows(table_in(table.data(), 10, 64, 64), indices), device, how)
      .detach();
  cuferry::memcpy_async(device.data(), table.data(), 1, how).detach();
  cuda_try(cudaStreamSynchronize(own.get()));
  CHECK_THAT(refusal_of([&] { engine.check(); }), ContainsSubstring("index at position 1"));
}

TEST_CASE("rows move within one table, unless one is both read and written") {
  const memory kind = GENERATE(memory::device, memory::pageable);
  const memory where = GENERATE(memory::pageable, memory::device);
  mirror cache(kind, 10 * 256UL, 1);
  const auto blocks = table_in(cache.at(0), 10, 256, 256);
  const index_list from(where, std::vector{1, 4});
  cuferry::copy(cuferry::rows(blocks, from), cuferry::rows(blocks, std::array{9, 0}));
  cache.expect(9 * 256UL, cache, 256, 256);
  cache.expect(0, cache, 4 * 256UL, 256);
  CHECK_THAT(refusal_of([&] {
               cuferry::copy(cuferry::rows(blocks, from), cuferry::rows(blocks, std::array{4, 7}));
             }),
             ContainsSubstring("row at position 1 is also one of the destination's"));
  CHECK(cache.first_wrong() == -1);
}

TEST_CASE("rows that don't match are refused with their sizes") {
  const mirror device(memory::device, 80, 1);
  std::vector<std::byte> host(80);
  const std::array indices{0, 1, 2};
  const auto rows = cuferry::rows(table_in(host.data(), 10, 8, 8), indices);
  const auto refusal_for = [&](const auto& src, const auto& dst) {
    return refusal_of([&] { cuferry::copy(src, dst); });
  };
  CHECK_THAT(refusal_for(rows, table_in(device.at(0), 4, 8, 8)),
             ContainsSubstring("the destination has 4 rows, but the other side has 3"));
  CHECK_THAT(refusal_for(rows, table_in(device.at(0), 3, 7, 8)),
             ContainsSubstring("dimension 1: the destination's extent is 7"));
  CHECK_THAT(refusal_for(rows, span(device.at(0), 25)),
             ContainsSubstring("25 elements, but the other side has 3 rows of 8"));
  const cuda::std::mdspan<std::byte, table_extents, cuda::std::layout_left> columns(device.at(0), 3,
                                                                                    8);
  CHECK_THAT(refusal_for(rows, columns), ContainsSubstring("rows are not contiguous"));
  CHECK_THAT(refusal_for(rows, span(host.data() + 8, 24)), ContainsSubstring("overlap"));
  CHECK_THAT(refusal_for(rows, cuferry::rows(table_in(device.at(0), 11, 8, 8), indices)),
             ContainsSubstring("its allocation ends after 80"));
  CHECK_THAT(
      refusal_for(cuferry::rows(table_in(host.data(), 0, 8, 8), indices), span(device.at(0), 24)),
      ContainsSubstring("has no row"));
  CHECK_THAT(refusal_for(cuferry::rows(table_in(host.data(), 5_GiB, 8, 8), indices),
                         span(device.at(0), 24)),
             ContainsSubstring("the limit is 2^32"));
  const span own_indices(reinterpret_cast<int*>(device.at(0)), 3);
  CHECK_THAT(refusal_for(cuferry::rows(rows.table, own_indices), span(device.at(0), 24)),
             ContainsSubstring("the destination overlaps indices"));
  CHECK(device.first_wrong() == -1);
}

TEST_CASE("a graph keeps the host's indices, and refuses those on the device") {
  const stream own;
  const buffer table(memory::pinned, 300 * 64UL);
  const buffer device(memory::device, 200 * 64UL);
  const auto all = table_in(table.data(), 300, 64, 64);
  const index_list on_device(memory::device, std::vector<int>(200, 0));
  const graph gather(own.get(), [&] {
    const std::vector<int> on_host(200, 299);
    cuferry::copy_async(cuferry::rows(all, on_host), device, own).wait();
    CHECK(error_from([&] {
            cuferry::copy_async(cuferry::rows(all, on_device), device, own).wait();
          }).code() == cuda_code(cudaErrorStreamCaptureUnsupported));
  });
  fill_pattern(table, 1);
  gather.replay();
  cuda_try(cudaStreamSynchronize(own.get()));
  CHECK(contents(device.data() + 199 * 64UL, 64) == contents(table.data() + 299 * 64UL, 64));
}

TEST_CASE("more indices from the host than one upload to scratch holds pick pinned rows") {
  const std::size_t count = GENERATE(20'000U, 300'000U);
  const mirror table(memory::pinned, count * 4, 1);
  mirror device(memory::device, count * 4, 2);
  std::vector<std::size_t> from(count);
  std::vector<std::size_t> to(count);
  for (std::size_t i = 0; i < count; ++i) {
    from[i] = i * 7 % count;
    to[i] = i * 13 % count;
    device.expect(to[i] * 4, table, from[i] * 4, 4);
  }
  const auto source = cuferry::rows(table_in(table.at(0), count, 4, 4), from);
  const auto target = cuferry::rows(table_in(device.at(0), count, 4, 4), to);
  const auto how = cuferry::policy().with(test_engine());
  GENERATE(true, false) ? cuferry::copy(source, target, how)
                        : cuferry::copy_async(source, target, how).wait();
  CHECK(device.first_wrong() == -1);
}
