#include <cuda/std/array>
#include <cuda/std/mdspan>

#include <algorithm>
#include <array>
#include <numeric>
#include <random>

#include "testing.hpp"

namespace {

namespace md = cuda::std;

template <std::size_t Rank>
using numbers = md::array<std::size_t, Rank>;

template <class T, std::size_t Rank, class Layout = md::layout_stride>
using view = md::mdspan<T, md::dextents<std::size_t, Rank>, Layout>;

/// Strides are in elements.
template <class T, std::size_t Rank>
view<T, Rank> view_of(void* data, const numbers<Rank>& extents, const numbers<Rank>& strides) {
  return {static_cast<T*>(data), {md::dextents<std::size_t, Rank>(extents), strides}};
}

/// Where a view lies in its mirror.
template <std::size_t Rank>
struct placement {
  std::size_t start;  ///< In elements too.
  numbers<Rank> strides;
};

template <class T, std::size_t Rank>
void copy_views(form call, const mirror& src, const placement<Rank>& from, mirror& dst,
                const placement<Rank>& to, const numbers<Rank>& extents,
                const cuferry::policy& how) {
  const std::size_t count =
      std::accumulate(extents.begin(), extents.end(), std::size_t{1}, std::multiplies());
  for (std::size_t i = 0; i < count; ++i) {
    std::size_t dst_at = to.start;
    std::size_t src_at = from.start;
    for (std::size_t r = 0, rest = i; r < Rank; rest /= extents[r++]) {
      dst_at += rest % extents[r] * to.strides[r];
      src_at += rest % extents[r] * from.strides[r];
    }
    dst.expect(dst_at * sizeof(T), src, src_at * sizeof(T), sizeof(T));
  }
  const auto source = view_of<const T>(src.at(from.start * sizeof(T)), extents, from.strides);
  const auto target = view_of<T>(dst.at(to.start * sizeof(T)), extents, to.strides);
  if (call == form::blocking) {
    cuferry::copy(source, target, how);
  } else {
    cuferry::copy_async(source, target, how).wait();
  }
}

void copy_2d(form call, mirror& dst, std::size_t dst_at, std::size_t dst_pitch, const mirror& src,
             std::size_t src_pitch, std::size_t width, std::size_t height,
             const cuferry::policy& how) {
  for (std::size_t row = 0; row < height; ++row) {
    dst.expect(dst_at + row * dst_pitch, src, row * src_pitch, width);
  }
  if (call == form::blocking) {
    cuferry::memcpy_2d(dst.at(dst_at), dst_pitch, src.at(0), src_pitch, width, height, how);
  } else {
    cuferry::memcpy_2d_async(dst.at(dst_at), dst_pitch, src.at(0), src_pitch, width, height, how)
        .wait();
  }
}

/// Dimensions in a random order, some of them padded. Returns the elements that it spans.
template <std::size_t Rank>
std::size_t place_randomly(placement<Rank>& place, const numbers<Rank>& extents,
                           std::mt19937& random) {
  std::array<std::size_t, Rank> order{};
  std::iota(order.begin(), order.end(), 0);
  if (random() % 2 == 0) std::shuffle(order.begin(), order.end(), random);
  std::size_t stride = random() % 4 == 0 ? 2 : 1;
  for (const std::size_t r : order) {
    place.strides[r] = stride;
    stride *= extents[r] + (random() % 3 == 0 ? 1 : 0);
  }
  place.start = random() % 5;
  return place.start + stride;
}

template <class T, std::size_t Rank>
void copy_random_views(std::mt19937& random, std::size_t longest, const cuferry::policy& how) {
  const std::array kinds{memory::device, memory::pageable, memory::pinned, memory::managed};
  std::array sides{kinds.at(random() % 4), random() % 4 == 0 ? kinds.at(random() % 4) : kinds[0]};
  if (random() % 2 == 0) std::swap(sides[0], sides[1]);
  numbers<Rank> extents{};
  for (std::size_t& extent : extents) extent = 1 + random() % longest;
  placement<Rank> from{};
  placement<Rank> to{};
  const mirror src(sides[0], place_randomly(from, extents, random) * sizeof(T), 1);
  mirror dst(sides[1], place_randomly(to, extents, random) * sizeof(T), 2);
  const form call = random() % 2 == 0 ? form::blocking : form::async;
  CAPTURE(sizeof(T), sides, extents, from.strides, to.strides, call);
  copy_views<T>(call, src, from, dst, to, extents, how);
  REQUIRE(dst.first_wrong() == -1);
}

}  // namespace

TEST_CASE("rows of any width arrive, and their padding stays as it was") {
  const auto choice = GENERATE(every_routing());
  const memory host = GENERATE(memory::pageable, memory::pinned);
  const bool upload = GENERATE(true, false);
  const auto engine = test_engine(1_MiB);
  const routed way(choice, cuferry::policy().with(engine));
  std::size_t turn = 0;
  for (const auto& [width, height] : {std::pair<std::size_t, std::size_t>{1, 70'000},
                                      {3, 100'000},
                                      {8, 40'000},
                                      {8, 9},
                                      {64, 5000},
                                      {200, 2000},
                                      {4096, 100},
                                      {300'001, 2}}) {
    ++turn;
    const std::size_t dst_pitch = turn % 3 == 0 ? width : width * 2 + turn % 2;
    const std::size_t src_pitch = turn % 3 == 1 ? width : width * 4 + turn % 2;
    CAPTURE(choice, host, upload, width, height, dst_pitch, src_pitch);
    const mirror src(upload ? host : memory::device, (height - 1) * src_pitch + width, 1);
    mirror dst(upload ? memory::device : host, height * dst_pitch + 64, 2);
    copy_2d(turn % 4 < 2 ? form::blocking : form::async, dst, turn % 2 * 3, dst_pitch, src,
            src_pitch, width, height, way.how);
    CHECK(dst.first_wrong() == -1);
  }
  CHECK(engine.stats().fallbacks == 0);
}

TEST_CASE("views of any rank and layout are copied between any kinds of memory") {
  const auto choice = GENERATE(every_routing());
  std::mt19937 random(Catch::getSeed() + static_cast<unsigned>(choice));
  const stream own;
  const routed way(choice, cuferry::on(own).with(test_engine(1_MiB)));
  CAPTURE(choice);
  for (int round = 0; round < 8; ++round) {
    copy_random_views<std::uint16_t, 1>(random, 200'000, way.how);
    copy_random_views<float, 2>(random, 500, way.how);
    copy_random_views<std::array<char, 3>, 3>(random, 30, way.how);
    copy_random_views<std::array<double, 6>, 3>(random, 20, way.how);
    copy_random_views<std::uint8_t, 9>(random, 3, way.how);
  }
}

TEST_CASE("left and right layouts transpose, on the device if there are kernels") {
  const auto choice = GENERATE(routing::automatic, routing::no_kernels);
  const memory kind = GENERATE(memory::pageable, memory::pinned);
  constexpr std::size_t rows = 700;
  constexpr std::size_t columns = 300;
  const mirror host(kind, rows * columns * sizeof(float), 1);
  mirror device(memory::device, host.actual.size(), 2);
  mirror back(kind, host.actual.size(), 3);
  for (std::size_t i = 0; i < rows * columns; ++i) {
    device.expect((i % columns * rows + i / columns) * sizeof(float), host, i * sizeof(float),
                  sizeof(float));
  }
  back.expected = host.expected;
  const auto floats = [](const mirror& memory) { return reinterpret_cast<float*>(memory.at(0)); };
  const view<float, 2, md::layout_left> transposed(floats(device), rows, columns);
  const auto engine = test_engine();
  const routed way(choice, cuferry::policy().with(engine));
  cuferry::copy(md::mdspan<const float, md::extents<int, rows, columns>>(floats(host)), transposed,
                way.how);
  cuferry::copy_async(transposed, view<float, 2, md::layout_right>(floats(back), rows, columns),
                      way.how)
      .wait();
  CHECK(device.first_wrong() == -1);
  CHECK(back.first_wrong() == -1);
  CHECK(engine.stats().kernel_copies == (choice == routing::automatic ? 2 : 0));
}

TEST_CASE("all six faces of a grid go to and from packed buffers") {
  constexpr std::size_t n = 66;
  const auto choice = GENERATE(routing::automatic, routing::no_kernels);
  const bool grid_on_device = GENERATE(true, false);
  mirror grid(grid_on_device ? memory::device : memory::pageable, n * n * n * sizeof(double), 1);
  mirror face(grid_on_device ? memory::pageable : memory::device, n * n * sizeof(double), 2);
  const routed way(choice, cuferry::policy().with(test_engine()));
  const numbers<3> strides{n * n, n, 1};
  for (std::size_t side = 0; side < 6; ++side) {
    const std::size_t axis = side / 2;
    numbers<3> extents{n - 2, n - 2, n - 2};
    extents[axis] = 1;
    const placement<3> packed{0, {extents[1] * extents[2], extents[2], 1}};
    const std::size_t inner = n * n + n + 1 + side % 2 * (n - 3) * strides[axis];
    const std::size_t ghost = side % 2 == 0 ? inner - strides[axis] : inner + strides[axis];
    copy_views<double>(form::async, grid, {inner, strides}, face, packed, extents, way.how);
    copy_views<double>(form::blocking, face, packed, grid, {ghost, strides}, extents, way.how);
    CAPTURE(choice, grid_on_device, side);
    CHECK(face.first_wrong() == -1);
    CHECK(grid.first_wrong() == -1);
  }
}

TEST_CASE("a range is a view of rank one, and a view of rank zero is one element") {
  const mirror device(memory::device, 400, 1);
  std::vector<std::uint32_t> column(10);
  cuferry::copy(view_of<std::uint32_t, 1>(device.at(8), {10}, {10}), column);
  std::uint32_t last = 0;
  cuferry::copy(md::mdspan<const std::uint32_t, md::extents<int>>(
                    reinterpret_cast<const std::uint32_t*>(device.at(368))),
                md::mdspan<std::uint32_t, md::extents<int>>(&last));
  CHECK(column.back() == last);
  CHECK(std::memcmp(&column[1], &device.expected[48], 4) == 0);
}

TEST_CASE("dimensions merge, so that a contiguous view is a plain copy") {
  const mirror host(memory::pinned, 6000, 1);
  mirror device(memory::device, 6000, 2);
  const auto engine = test_engine();
  const placement<4> permuted{0, {100, 1, 10, 77}};
  copy_views<char, 4>(form::async, host, permuted, device, permuted, {60, 10, 10, 1},
                      cuferry::policy().with(engine));
  CHECK(device.first_wrong() == -1);
  CHECK(engine.stats().kernel_copies == 0);
}

TEST_CASE("a strided copy returns at once behind a held stream, and keeps its place") {
  const memory kind = GENERATE(memory::pageable, memory::pinned);
  const auto [width, pitch, height] = GENERATE(
      table<std::size_t, std::size_t, std::size_t>({{4096 * 8, 8193 * 8, 3}, {8, 32, 50'000}}));
  const buffer host(kind, pitch * height);
  const buffer device(memory::device, host.size());
  mirror back(kind, host.size(), 1);
  const auto later = pattern(2, host.size());
  for (std::size_t at = 0; at < host.size(); at += pitch) {
    std::memcpy(&back.expected[at], &later[at], width);
  }
  const auto engine = test_engine(8_MiB);
  engine.prepare();
  held_stream held;
  const auto how = cuferry::on(held).with(engine);
  cuferry::memcpy_2d_async(device.data(), pitch, host.data(), pitch, width, height, how).detach();
  cuferry::memcpy_2d_async(back.at(0), pitch, device.data(), pitch, width, height, how).detach();
  CHECK(held.holding());
  fill_pattern(host, 2);
  held.release();
  cuda_try(cudaStreamSynchronize(held.get()));
  CHECK(back.first_wrong() == -1);
}

TEST_CASE("DMA runs along the longest dimension, so that its calls fit the stream's queue") {
  const auto [from, to] = GENERATE(table<memory, memory>(
      {{memory::pageable, memory::device}, {memory::pinned, memory::pinned}}));
  const mirror src(from, 100'000, 1);
  mirror dst(to, 800'000, 2);
  for (std::size_t i = 0; i < 100'000; ++i) dst.expect(i / 2 * 16 + i % 2 * 2, src, i, 1);
  const auto engine = test_engine(4_MiB);
  engine.prepare();
  // The driver may copy between host buffers on the calling thread.
  held_stream held(to == memory::device ? 10s : 0s);
  auto copy = cuferry::copy_async(view_of<char, 2>(src.at(0), {50'000, 2}, {2, 1}),
                                  view_of<char, 2>(dst.at(0), {50'000, 2}, {16, 2}),
                                  cuferry::on(held).with(engine).via(cuferry::route::dma));
  CHECK((held.holding() || to != memory::device));
  held.release();
  copy.wait();
  CHECK(dst.first_wrong() == -1);
}

TEST_CASE("rows may lie across the edges of registrations") {
  const auto call = GENERATE(form::blocking, form::async);
  const bool upload = GENERATE(true, false);
  const std::size_t registered = GENERATE(0_KiB, 64_KiB, 128_KiB);
  const mirror src(upload ? memory::pageable : memory::device, 192_KiB, 1);
  mirror dst(upload ? memory::device : memory::pageable, 192_KiB, 2);
  std::byte* const part = (upload ? src : dst).at(registered);
  cuda_try(cudaHostRegister(part, 64_KiB, 0));
  copy_2d(call, dst, 0, 5000, src, 5000, 4000, 39, {});
  cuda_try(cudaHostUnregister(part));
  CAPTURE(call, upload, registered);
  CHECK(dst.first_wrong() == -1);
}

TEST_CASE("two sides may interleave in one buffer") {
  mirror both(GENERATE(memory::device, memory::pageable), 100'000, 1);
  copy_2d(form::async, both, 13, 20, both, 20, 7, 5000, {});
  CHECK(both.first_wrong() == -1);
}

TEST_CASE("sides that share a byte in any row are rejected, and no byte moves") {
  const auto call = GENERATE(form::blocking, form::async);
  const memory kind = GENERATE(memory::device, memory::pageable);
  const auto rejects = [&](std::size_t dst_at, std::size_t dst_pitch) {
    mirror both(kind, 4_KiB, 1);
    const cuferry::error thrown =
        error_from([&] { copy_2d(call, both, dst_at, dst_pitch, both, 32, 16, 10, {}); });
    CHECK(thrown.code() == std::errc::invalid_argument);
    CHECK_THAT(thrown.what(), ContainsSubstring("the two sides overlap"));
    CHECK(holds_pattern(contents(both.actual), 1));
  };
  rejects(32, 32);
  rejects(9 * 32 + 15, 32);
  rejects(16, 33);
}

TEST_CASE("a captured strided copy replays, however narrow its rows") {
  mirror host(GENERATE(memory::pageable, memory::pinned), 1_MiB, 1);
  mirror device(memory::device, 1_MiB, 2);
  const stream own;
  const routed way(GENERATE(every_routing()), own);
  const graph captured(own.get(),
                       [&] { copy_2d(form::async, device, 0, 16, host, 8, 4, 60'000, way.how); });
  fill_pattern(host.actual, 3);
  fill_pattern(host.expected, 3);
  for (std::size_t row = 0; row < 60'000; ++row) device.expect(row * 16, host, row * 8, 4);
  captured.replay();
  CHECK(device.first_wrong() == -1);
}

TEST_CASE("empty rows and views are no-ops, even with null pointers") {
  const held_stream held;
  cuferry::memcpy_2d(nullptr, 8, nullptr, 8, 8, 0, held);
  cuferry::memcpy_2d(nullptr, SIZE_MAX, nullptr, 0, 0, 5, held);
  const view<float, 3, md::layout_right> none(nullptr, 4, 0, 7);
  CHECK(cuferry::copy_async(none, none, held).ready());
  CHECK(held.holding());
}

TEST_CASE("a bad shape is named, and no byte moves") {
  const mirror host(memory::pageable, 4_KiB, 1);
  const mirror device(memory::device, 4_KiB, 2);
  const auto rejects = [](const auto& action, const std::string& cause) {
    const cuferry::error thrown = error_from(action);
    CHECK(thrown.code() == std::errc::invalid_argument);
    CHECK_THAT(thrown.what(), ContainsSubstring(cause));
  };
  const auto rows = [&](std::size_t dst_pitch, std::size_t src_pitch, std::size_t height) {
    return [=, &host, &device] {
      cuferry::memcpy_2d(device.at(0), dst_pitch, host.at(0), src_pitch, 9, height);
    };
  };
  rejects(rows(8, 9, 2), "the width is 9, but the destination's pitch is only 8");
  rejects(rows(9, 8, 1), "the source's pitch is only 8");
  rejects(rows(9, 1ULL << 62, 5), "the height, 5, times the source's pitch");
  rejects([&] { cuferry::memcpy_2d(device.at(0), 16, nullptr, 16, 9, 2); }, "the source is null");

  rejects([&] { cuferry::memcpy_2d(device.at(1), 16, device.at(0), 16, 8, 4); }, "overlap");
  const view<float, 2, md::layout_left> in_place(reinterpret_cast<float*>(device.at(0)), 3, 3);
  rejects([&] { cuferry::copy(view_of<float, 2>(device.at(0), {3, 3}, {3, 1}), in_place); },
          "overlap");

  const auto views = [&](numbers<2> dst_extents, numbers<2> dst_strides, numbers<2> src_strides) {
    return [=, &host, &device] {
      cuferry::copy(view_of<float, 2>(host.at(0), {3, 5}, src_strides),
                    view_of<float, 2>(device.at(0), dst_extents, dst_strides));
    };
  };
  rejects(views({3, 4}, {5, 1}, {5, 1}),
          "dimension 1: the source has 5 elements, but the destination holds 4");
  rejects(views({5, 3}, {3, 1}, {5, 1}), "dimension 0");
  rejects(views({3, 5}, {5, 1}, {1, 1ULL << 60}), "dimension 1: the extent, 5, times a stride");
  rejects(views({3, 5}, {1ULL << 62, 1}, {5, 1}), "dimension 0: a stride");
  rejects(views({3, 5}, {0, 1}, {5, 1}), "dimension 0: the destination's stride is zero");
  rejects(views({3, 5}, {1, 1}, {5, 1}), "its elements overlap");
  rejects(views({3, 5}, {8, 2}, {5, 1}), "its elements overlap");
  cuda_try(cudaDeviceSynchronize());
  CHECK(device.first_wrong() == -1);
}

TEST_CASE("a source may repeat its elements") {
  const mirror host(GENERATE(memory::pageable, memory::pinned), 4000, 1);
  mirror device(memory::device, 800'000, 2);
  const routed way(GENERATE(routing::automatic, routing::no_kernels), {});
  copy_views<float, 2>(form::async, host, {0, {0, 1}}, device, {0, {1000, 1}}, {200, 1000},
                       way.how);
  CHECK(device.first_wrong() == -1);
}
