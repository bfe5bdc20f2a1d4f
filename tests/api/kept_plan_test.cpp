// Plans that a program keeps, and runs many times.

#include <cuda/std/array>
#include <cuda/std/mdspan>
#include <cuda/std/span>

#include <array>
#include <cstddef>
#include <utility>

#include "testing.hpp"

namespace {

/// A plan with a copy of every kind, which together cover a buffer of `size` bytes.
struct covering_plan {
  static constexpr std::size_t part = 256_KiB;
  static constexpr std::size_t size = 4 * part;

  covering_plan(const buffer& dst, const buffer& src) {
    using cuda::std::mdspan;
    all.add(cuda::std::span(src.data(), part), cuda::std::span(dst.data(), part));

    std::vector<cuferry::segment> pieces;
    for (std::size_t at = 2 * part; at > part;) {
      at -= 1_KiB;
      pieces.push_back({dst.data() + at, src.data() + at, 1_KiB});
    }
    all.add(pieces);

    const cuda::std::layout_stride::mapping left_halves(cuda::std::dextents<int, 2>(part / 64, 32),
                                                        cuda::std::array{64, 1});
    for (const std::size_t at : {2 * part, 2 * part + 32}) {
      all.add(mdspan(src.data() + at, left_halves), mdspan(dst.data() + at, left_halves));
    }

    std::vector<std::size_t> shuffled(part / 512);
    for (std::size_t i = 0; i < shuffled.size(); ++i) shuffled[i] = i * 7 % shuffled.size();
    all.add(cuferry::rows(mdspan(src.data() + 3 * part, shuffled.size(), 512), shuffled),
            cuferry::rows(mdspan(dst.data() + 3 * part, shuffled.size(), 512), shuffled));
  }

  cuferry::plan all;
};

}  // namespace

TEST_CASE("a plan moves the present bytes at each run, under any policy") {
  const memory kind = GENERATE(memory::pageable, memory::pinned);
  const bool upload = GENERATE(true, false);
  const buffer host(kind, covering_plan::size);
  const buffer device(memory::device, host.size());
  const buffer& src = upload ? host : device;
  const buffer& dst = upload ? device : host;
  covering_plan copies(dst, src);
  const stream own;
  const cuferry::engine engine = test_engine();
  std::uint64_t key = 0;
  for (const routing choice :
       {routing::automatic, routing::no_kernels, routing::kernel, routing::dma}) {
    for (const cuferry::policy& base : {cuferry::on(own).with(engine), cuferry::policy()}) {
      const routed route(choice, base);
      for (const form call : {form::blocking, form::async, form::blocking}) {
        CAPTURE(kind, upload, choice, call, key);
        put_pattern(src.data(), src.size(), ++key);
        call == form::async ? copies.all.run_async(route.how).wait() : copies.all.run(route.how);
        CHECK(holds_pattern(contents(dst), key));
      }
    }
  }
}

TEST_CASE("a plan's transfer and its graph outlive the plan") {
  load_default_kernels();
  const buffer device(memory::device, covering_plan::size);
  const buffer pageable(memory::pageable, device.size());
  const buffer pinned(memory::pinned, device.size());
  held_stream held;
  auto upload = covering_plan(device, pageable).all.run_async(held);
  fill_pattern(pageable, 1);
  held.release();
  CHECK(upload.report().bytes == device.size());

  const graph download(held.get(),
                       [&] { covering_plan(pinned, device).all.run_async(held).wait(); });
  download.replay();
  cuda_try(cudaStreamSynchronize(held.get()));
  CHECK(holds_pattern(pinned, 1));
}

TEST_CASE("a plan reads indices on the device anew at each run") {
  const buffer table(GENERATE(memory::pageable, memory::pinned), 4 * 64UL);
  fill_pattern(table, 1);
  const buffer row(memory::device, 64);
  const buffer index(memory::device, sizeof(int));
  const cuferry::policy how = cuferry::policy().with(test_engine());
  cuferry::plan look_up;
  look_up.add(cuferry::rows(cuda::std::mdspan(table.data(), 4, 64),
                            cuda::std::span(reinterpret_cast<int*>(index.data()), 1)),
              row);
  for (const int wanted : {2, 9, 0, 3}) {
    cuferry::memcpy(index.data(), &wanted, sizeof wanted);
    if (wanted == 9) {
      CHECK(error_from([&] { look_up.run(how); }).code() == std::errc::invalid_argument);
      continue;
    }
    look_up.run(how);
    CHECK(contents(row) == contents(table.data() + std::ptrdiff_t{wanted} * 64, 64));
  }
}

TEST_CASE("a plan grows between runs, and bad input leaves it as it was") {
  const buffer device = device_pattern(1, 64);
  std::vector<std::byte> host(64);
  cuferry::plan copies;
  copies.run();
  copies.add({{host.data(), device.data(), 32}});
  copies.run();
  CHECK_THAT(error_from([&] {
               copies.add({{host.data() + 32, device.data(), 32}, {nullptr, device.data(), 1}});
             }).what(),
             ContainsSubstring("plan::add: piece 1"));
  copies.add({{host.data() + 32, device.data() + 32, 32}});
  cuferry::plan moved = std::move(copies);
  moved.run();
  CHECK(holds_pattern(host, 1));
}

TEST_CASE("a bad index in the first copy of a detached plan reaches the engine") {
  cuferry::config settings;
  settings.on_error = [](const cuferry::error&) {};
  const cuferry::engine engine(settings);
  const stream own;
  const cuferry::policy how = cuferry::on(own).with(engine);
  const buffer table(memory::pinned, 64);
  const buffer first(memory::device, 16);
  const buffer second(memory::device, 16);
  const buffer bad = device_pattern(1, sizeof(long));
  const cuda::std::mdspan all(table.data(), 4, 16);
  const std::array good{3};
  cuferry::plan both;
  both.add(cuferry::rows(all, cuda::std::span(reinterpret_cast<long*>(bad.data()), 1)), first);
  both.add(cuferry::rows(all, good), second);
  cuferry::transfer running = both.run_async(how);
  cuda_try(cudaStreamSynchronize(own.get()));
  CHECK(running.ready());
  running.detach();
  cuferry::copy_async(first, second, how).detach();
  CHECK_THAT(error_from([&] { engine.check(); }).what(), ContainsSubstring("index at position 0"));
}

TEST_CASE("a plan's strided copies are one transfer, with the contiguous ones among them") {
  const memory kind = GENERATE(memory::pageable, memory::pinned);
  const bool upload = GENERATE(true, false);
  const auto choice = GENERATE(every_routing());
  // The second number is more than one launch takes.
  const std::size_t count = GENERATE(6U, 40U);
  mirror host(kind, count * 60'000, 1);
  mirror device(memory::device, count * 120'000, 2);
  mirror& dst = upload ? device : host;
  const mirror& src = upload ? host : device;
  cuferry::plan faces;
  for (std::size_t face = 0; face < count; ++face) {
    const std::size_t width = std::array<std::size_t, 3>{8, 1001, 50'001}.at(face % 3);
    const std::size_t height = 50'001 / width;
    const cuda::std::dextents<std::size_t, 2> extents(height, width);
    const cuda::std::mdspan packed(host.at(face * 60'000), extents);
    const cuda::std::mdspan padded(
        device.at(face * 120'000),
        cuda::std::layout_stride::mapping(extents, cuda::std::array<std::size_t, 2>{2 * width, 1}));
    upload ? faces.add(packed, padded) : faces.add(padded, packed);
    for (std::size_t row = 0; row < height; ++row) {
      const std::size_t near = face * 60'000 + row * width;
      const std::size_t far = face * 120'000 + row * 2 * width;
      dst.expect(upload ? far : near, src, upload ? near : far, width);
    }
  }
  const auto engine = test_engine(2_MiB);
  const routed way(choice, cuferry::policy().with(engine));
  count == 6 ? faces.run(way.how) : faces.run_async(way.how).wait();
  CAPTURE(kind, upload, choice, count);
  CHECK(dst.first_wrong() == -1);
  CHECK(engine.stats().staged_copies + engine.stats().direct_copies == 1);
}
