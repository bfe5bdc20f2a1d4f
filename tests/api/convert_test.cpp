// g++ builds this for the model, and nvcc for a GPU.

#include <cuferry/convert.cuh>

#include <cuda/std/array>
#include <cuda/std/mdspan>
#include <cuda/std/span>

#include <cstdint>
#include <cstring>
#include <random>
#include <vector>

#include "support/layouts.hpp"
#include "support/numbers.hpp"
#include "testing.hpp"

namespace {

template <class T>
cuda::std::span<T> elements(std::byte* data, std::size_t count) {
  return {reinterpret_cast<T*>(data), count};
}

/// A conversion with its types erased, so that the cases' code is compiled once.
struct converter {
  number_type to;
  number_type from;
  int c_to;  ///< The same two, as the C API names them.
  int c_from;
  cuferry::transfer (*start)(form, std::byte* dst, std::byte* src, std::size_t count,
                             const cuferry::policy&);
  void (*reference)(std::byte* dst, const std::byte* src, std::size_t count);

  /// Has `dst` expect the result too.
  [[nodiscard]] cuferry::transfer operator()(form call, mirror& dst, std::size_t dst_at,
                                             const mirror& src, std::size_t src_at,
                                             std::size_t count, const cuferry::policy& how) const {
    reference(&dst.expected[dst_at], &src.expected[src_at], count);
    return start(call, dst.at(dst_at), src.at(src_at), count, how);
  }
};

template <class To, class From>
converter converter_for() {
  const auto start = [](form call, std::byte* dst, std::byte* src, std::size_t count,
                        const cuferry::policy& how) {
    if (call == form::async) {
      return cuferry::convert_async(elements<const From>(src, count), elements<To>(dst, count),
                                    how);
    }
    cuferry::convert(elements<const From>(src, count), elements<To>(dst, count), how);
    return cuferry::transfer();
  };
  return {type_of<To>,
          type_of<From>,
          cuferry::detail::number_type_of<To>(),
          cuferry::detail::number_type_of<From>(),
          start,
          cuferry::detail::convert_portably<To, From>};
}

auto some_converters() {
  return Catch::Generators::values(
      {converter_for<float, std::uint8_t>(), converter_for<__nv_bfloat16, float>(),
       converter_for<std::int8_t, double>(), converter_for<float, std::int32_t>()});
}

}  // namespace

TEST_CASE("a conversion gives the same bits between any kinds of memory, by any route") {
  const converter convert = GENERATE(some_converters());
  const auto choice = GENERATE(routing::automatic, routing::dma, routing::kernel);
  const stream own;
  const routed way(choice, cuferry::on(own).with(test_engine(1_MiB)));
  std::size_t turn = 0;
  for (const memory from : {memory::pageable, memory::pinned, memory::device, memory::managed}) {
    for (const memory to : {memory::pageable, memory::pinned, memory::device}) {
      const bool staged = (from == memory::device) != (to == memory::device);
      const std::size_t count = staged ? 300'001 : 3001;
      const mirror src(from, (count + 8) * convert.from.size, 1);
      mirror dst(to, (count + 8) * convert.to.size, 2);
      ++turn;
      convert((turn + static_cast<std::size_t>(choice)) % 2 == 0 ? form::blocking : form::async,
              dst, turn % 3 * convert.to.size, src, turn % 5 * convert.from.size, count, way.how)
          .wait();
      CAPTURE(convert.to.size, convert.from.size, choice, from, to);
      CHECK(dst.first_wrong() == -1);
    }
  }
}

TEST_CASE("only the narrower type crosses the link") {
  const converter convert = GENERATE(some_converters());
  const memory host = GENERATE(memory::pageable, memory::pinned);
  const bool upload = GENERATE(true, false);
  constexpr std::size_t count = 100'000;
  const mirror src(upload ? host : memory::device, count * convert.from.size, 1);
  mirror dst(upload ? memory::device : host, count * convert.to.size, 2);
  const auto engine = test_engine(4_MiB);
  convert(form::async, dst, 0, src, 0, count, cuferry::policy().with(engine)).wait();
  CHECK(dst.first_wrong() == -1);
  const auto stats = engine.stats();
  CHECK(stats.staged_bytes + stats.direct_bytes ==
        count * std::min(convert.from.size, convert.to.size));
}

TEST_CASE("a conversion takes short ranges, and data at any address") {
  const converter convert = GENERATE(some_converters());
  const memory host = GENERATE(memory::pageable, memory::pinned);
  const bool upload = GENERATE(true, false);
  constexpr std::size_t cell = 2_KiB;
  const std::array<std::size_t, 4> counts{1, 5, 64, 201};
  const mirror src(upload ? host : memory::device, 64 * cell, 1);
  mirror dst(upload ? memory::device : host, 64 * cell, 2);
  for (std::size_t i = 0; i < 64; ++i) {
    convert(form::async, dst, i * cell + i % 4 * 2, src, i * cell + i / 4 % 4 * 4 + i % 5 / 4,
            counts.at(i / 16), {})
        .wait();
  }
  CHECK(dst.first_wrong() == -1);
}

TEST_CASE("a conversion fills untouched memory") {
  const converter convert =
      GENERATE(converter_for<__nv_bfloat16, float>(), converter_for<float, std::uint8_t>());
  constexpr std::size_t count = 1'500'001;
  const mirror device(memory::device, count * convert.from.size, 1);
  const buffer host(memory::pageable, 16 + count * convert.to.size);
  std::vector<std::byte> expected(count * convert.to.size);
  convert.reference(expected.data(), device.expected.data(), count);
  convert.start(form::async, host.data() + 16, device.at(0), count, {}).wait();
  CHECK(std::memcmp(host.data() + 16, expected.data(), expected.size()) == 0);
}

TEST_CASE("a conversion keeps its place in the stream, and its first launch waits for nobody") {
  const buffer bytes(GENERATE(memory::pageable, memory::pinned), 100'000);
  const buffer floats(memory::device, bytes.size() * sizeof(float));
  std::vector<double> back(bytes.size());
  const auto engine = test_engine(8_MiB);
  engine.prepare();
  held_stream held;
  const auto how = cuferry::on(held).with(engine);
  const auto device = elements<float>(floats.data(), bytes.size());
  cuferry::convert_async(elements<std::int8_t>(bytes.data(), bytes.size()), device, how).detach();
  cuferry::convert_async(device, back, how).detach();
  CHECK(held.holding());
  std::vector<double> expected(bytes.size());
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    bytes.data()[i] = static_cast<std::byte>(i % 127);
    expected[i] = static_cast<double>(i % 127);
  }
  held.release();
  cuda_try(cudaStreamSynchronize(held.get()));
  CHECK((back == expected));
}

TEST_CASE("a captured conversion replays") {
  const converter convert = GENERATE(some_converters());
  mirror host(GENERATE(memory::pageable, memory::pinned), 1000 * convert.from.size, 1);
  mirror device(memory::device, 1000 * convert.to.size, 2);
  const stream own;
  const graph captured(own.get(),
                       [&] { CHECK(convert(form::async, device, 0, host, 0, 1000, own).ready()); });
  fill_pattern(host.actual, 3);
  convert.reference(device.expected.data(), host.at(0), 1000);
  captured.replay();
  CHECK(device.first_wrong() == -1);
}

TEST_CASE("strided elements convert between any kinds of memory, by any route") {
  const converter convert = GENERATE(some_converters());
  const auto choice = GENERATE(routing::automatic, routing::dma, routing::no_kernels);
  std::mt19937 random(Catch::getSeed() + convert.from.size + static_cast<unsigned>(choice));
  const stream own;
  const routed way(choice, cuferry::on(own).with(test_engine(1_MiB)));
  const cuferry_options options = way.how.options();
  // This registers the pair of types.
  convert.start(form::blocking, nullptr, nullptr, 0, {}).wait();
  for (int round = 0; round < 16; ++round) {
    const auto [to, from] = random_sides(random);
    const bool is_bulk = round % 4 == 0 && (to == memory::device) != (from == memory::device);
    random_layout layout(random, is_bulk ? 300'000 : 3000, convert.to.size, convert.from.size);
    layout.dst_start += round == 1 ? 1 : 0;
    const mirror src(from, layout.src_bytes, 1);
    mirror dst(to, layout.dst_bytes + 1, 2);
    layout.for_each([&](std::size_t dst_at, std::size_t src_at) {
      convert.reference(&dst.expected[dst_at], &src.expected[src_at], 1);
    });
    cuferry_transfer* started = nullptr;
    cuferry::throw_on_error(
        cuferry_convert_strided(dst.at(layout.dst_start), convert.c_to, src.at(layout.src_start),
                                convert.c_from, layout.dimensions.data(), layout.dimensions.size(),
                                &options, round % 3 == 0 ? &started : nullptr));
    cuferry::throw_on_error(cuferry_transfer_wait(&started));
    CAPTURE(convert.to.size, convert.from.size, choice, round, to, from, layout.text());
    REQUIRE(dst.first_wrong() == -1);
  }
}

TEST_CASE("interleaved bytes become planar floats and come back, and only bytes cross the link") {
  constexpr int pixels = 100'003;
  const memory kind = GENERATE(memory::pageable, memory::pinned);
  const buffer image(kind, 3UL * pixels);
  const buffer back(kind, image.size());
  const buffer device(memory::device, image.size() * sizeof(float));
  fill_pattern(image, 1);
  using extents = cuda::std::dextents<int, 2>;
  const auto interleaved = [](const buffer& bytes) {
    return cuda::std::mdspan(reinterpret_cast<std::uint8_t*>(bytes.data()), pixels, 3);
  };
  const cuda::std::mdspan<float, extents, cuda::std::layout_left> planes(
      reinterpret_cast<float*>(device.data()), pixels, 3);
  const auto engine = test_engine();
  // A blocking call would have the CPU convert while other programs hold the SMs.
  cuferry::convert_async(interleaved(image), planes, cuferry::policy().with(engine)).wait();
  cuferry::convert_async(planes, interleaved(back), cuferry::policy().with(engine)).wait();

  std::vector<float> expected(image.size());
  for (std::size_t i = 0; i < expected.size(); ++i) {
    expected[i % 3 * pixels + i / 3] = static_cast<float>(image.data()[i]);
  }
  CHECK(contents(device) == contents(expected.data(), device.size()));
  CHECK(holds_pattern(back, 1));
  CHECK(engine.stats().staged_bytes + engine.stats().direct_bytes == 2 * image.size());
  CHECK_THROWS_WITH(cuferry::convert(cuda::std::mdspan(expected.data(), pixels, 2), planes),
                    ContainsSubstring("convert: dimension 1"));
  CHECK_THROWS_WITH(cuferry::convert(interleaved(device), planes), ContainsSubstring("overlap"));
}

TEST_CASE("one type on both sides is a copy, and an empty range is a no-op") {
  const std::vector<float> host{1.5F, -2.0F};
  const buffer device(memory::device, 8);
  cuferry::convert(host, elements<float>(device.data(), 2));
  CHECK(std::memcmp(contents(device).data(), static_cast<const void*>(host.data()), 8) == 0);
  cuferry::convert(std::vector<double>(), elements<float>(nullptr, 0));
}

TEST_CASE("a conversion rejects sizes that differ, null and overlap, and no byte moves") {
  const mirror device(memory::device, 400, 1);
  const auto floats = elements<float>(device.at(0), 50);
  CHECK_THROWS_WITH(
      cuferry::convert(std::vector<std::uint8_t>(51), floats),
      ContainsSubstring("convert: the source has 51 elements, but the destination holds 50"));
  CHECK_THROWS_WITH(cuferry::convert(elements<std::uint8_t>(nullptr, 50), floats),
                    ContainsSubstring("the source is null"));
  CHECK_THROWS_WITH(cuferry::convert(elements<std::uint8_t>(device.at(199), 50), floats),
                    ContainsSubstring("overlap"));
  CHECK(device.first_wrong() == -1);
}

TEST_CASE("a conversion of more than 2^32 elements doesn't wrap", "[.large]") {
  if (available_bytes() < 16_GiB) SKIP("needs 16 GiB of free memory");
  constexpr std::size_t count = 4_GiB + 4097;
  const buffer host(memory::pageable, count);
  const buffer device(memory::device, 2 * count);
  const auto bytes = elements<std::uint8_t>(host.data(), count);
  const auto halves = elements<__half>(device.data(), count);
  fill_pattern(host, 1);
  cuferry::convert(bytes, halves);
  CHECK(first_misconverted(type_of<__half>,
                           contents(device.data() + 2 * (count - 9000), 18'000).data(),
                           type_of<std::uint8_t>, host.data() + count - 9000, 9000) == -1);
  fill_pattern(host, 2);
  cuferry::convert(halves, bytes);
  CHECK(holds_pattern(host, 1));
}
