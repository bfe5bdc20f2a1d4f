#include <algorithm>
#include <array>
#include <list>
#include <numeric>
#include <random>

#include "testing.hpp"

namespace {

using cuferry::segment;

void batch_as(form call, const std::vector<segment>& pieces, const cuferry::policy& how = {},
              cudaMemcpyKind kind = cudaMemcpyDefault) {
  if (call == form::blocking) {
    cuferry::memcpy_batch(pieces, how, kind);
  } else {
    cuferry::memcpy_batch_async(pieces, how, kind).wait();
  }
}

segment piece(mirror& dst, std::size_t dst_at, const mirror& src, std::size_t src_at,
              std::size_t bytes) {
  dst.expect(dst_at, src, src_at, bytes);
  return {dst.at(dst_at), src.at(src_at), bytes};
}

/// `count` blocks, each `pitch` from the next, in a different order on each side.
std::vector<segment> shuffled_blocks(mirror& dst, const mirror& src, std::size_t count,
                                     std::size_t bytes, std::size_t pitch) {
  std::mt19937 random(Catch::getSeed());
  std::vector<std::size_t> to(count);
  std::iota(to.begin(), to.end(), 0);
  auto from = to;
  std::shuffle(to.begin(), to.end(), random);
  std::shuffle(from.begin(), from.end(), random);
  std::vector<segment> pieces(count);
  for (std::size_t i = 0; i < count; ++i) {
    pieces[i] = piece(dst, to[i] * pitch, src, from[i] * pitch, bytes);
  }
  return pieces;
}

}  // namespace

TEST_CASE("a batch takes any mix of sizes, directions and kinds of memory") {
  const auto choice = GENERATE(every_routing());
  const auto call = GENERATE(form::blocking, form::async);
  const bool legacy =
      (call == form::async) == (choice == routing::automatic || choice == routing::dma);
  CAPTURE(choice, call, legacy);
  constexpr std::size_t arena = 6_MiB;
  std::vector<mirror> sources;
  std::vector<mirror> targets;
  for (const memory kind : {memory::pageable, memory::pinned, memory::device, memory::managed}) {
    sources.emplace_back(kind, arena, sources.size());
    targets.emplace_back(kind, arena, 10 + targets.size());
  }
  std::mt19937_64 random(Catch::getSeed() + static_cast<unsigned>(choice));
  std::array<std::size_t, 4> filled{};
  std::vector<segment> pieces;
  for (int i = 0; i < 600; ++i) {
    const std::size_t to = random() % 4;
    const std::size_t bytes =
        i % 60 == 0 ? 1_MiB + random() % 1000 : random() % (2U << random() % 14);
    const std::size_t at = filled.at(to) + random() % 2 * (random() % 40);
    if (at + bytes > arena) continue;
    pieces.push_back(piece(targets[to], at, sources[random() % 4], random() % 4_MiB, bytes));
    filled.at(to) = at + bytes;
  }
  const stream own;
  const routed way(choice, cuferry::on(legacy ? nullptr : own.get()).with(test_engine(4_MiB)));
  batch_as(call, pieces, way.how);
  for (const mirror& target : targets) CHECK(target.first_wrong() == -1);
}

TEST_CASE("shuffled blocks arrive, whatever their count and size") {
  const auto [count, bytes] = GENERATE(table<std::size_t, std::size_t>(
      {{1, 512}, {2, 28_KiB}, {40, 512}, {40, 64_KiB}, {256, 28_KiB}, {70'000, 40}}));
  const memory host = GENERATE(memory::pageable, memory::registered);
  const bool upload = GENERATE(true, false);
  CAPTURE(count, bytes, host, upload);
  const std::size_t pitch = bytes + 8;
  const mirror src(upload ? host : memory::device, count * pitch, 1);
  mirror dst(upload ? memory::device : host, count * pitch, 2);
  const auto engine = test_engine(4_MiB);
  const stream own;
  const auto pieces = shuffled_blocks(dst, src, count, bytes, pitch);
  const cuferry::policy how = cuferry::on(own).with(engine);
  cuferry::memcpy_batch(pieces, how);
  CHECK(dst.first_wrong() == -1);
  // A blocking call turns to DMA whenever its kernel is slow to start, as it is on a shared GPU.
  // Only an `_async` one is sure to wait for an SM.
  std::size_t calls = 1;
  if (count > 16 && engine.stats().kernel_copies == 0) {
    cuferry::memcpy_batch_async(pieces, how).wait();
    CHECK(dst.first_wrong() == -1);
    ++calls;
  }

  const auto stats = engine.stats();
  CHECK(stats.staged_bytes + stats.direct_bytes == calls * count * bytes);
  CHECK((stats.kernel_copies > 0) == (count > 16));
  CHECK((stats.staged_copies > 0) == (count > 16 && host == memory::pageable));
}

TEST_CASE("scattered pieces take any alignment of either side") {
  const memory host = GENERATE(memory::pageable, memory::pinned);
  const bool upload = GENERATE(true, false);
  const std::array<std::size_t, 12> lengths{1, 15, 16, 17, 30, 31, 46, 47, 161, 2047, 4095, 4200};
  constexpr std::size_t cell = 4_KiB + 256;
  const mirror src(upload ? host : memory::device, 256 * lengths.size() * cell, 1);
  mirror dst(upload ? memory::device : host, src.actual.size(), 2);
  std::vector<segment> pieces;
  for (std::size_t i = 0; i < 256 * lengths.size(); ++i) {
    const std::size_t start = i * cell + i % 7 * 16;
    pieces.push_back(piece(dst, start + i % 16, src, start + i / 16 % 16, lengths.at(i / 256)));
  }
  cuferry::memcpy_batch(pieces, cuferry::policy().with(test_engine()));
  CAPTURE(host, upload);
  CHECK(dst.first_wrong() == -1);
}

TEST_CASE("an async batch keeps its place in the stream, and doesn't keep its list") {
  const memory host = GENERATE(memory::pageable, memory::pinned);
  const auto [count, bytes] =
      GENERATE(table<std::size_t, std::size_t>({{2, 1}, {200, 1000}, {3, 1_MiB}}));
  const auto choice = GENERATE(routing::automatic, routing::no_kernels);
  CAPTURE(host, count, bytes, choice);
  const std::size_t pitch = bytes + 1;
  mirror from(host, count * pitch, 1);
  mirror device(memory::device, count * pitch, 2);
  mirror back(host, count * pitch, 3);
  const auto engine = test_engine(16_MiB);
  engine.prepare();
  from.expected = pattern(4, count * pitch);

  held_stream held;
  const routed way(choice, cuferry::on(held).with(engine));
  auto pieces = shuffled_blocks(device, from, count, bytes, pitch);
  cuferry::memcpy_batch_async(pieces, way.how).detach();
  const auto downloads = shuffled_blocks(back, device, count, bytes, pitch);
  std::copy(downloads.begin(), downloads.end(), pieces.begin());
  const auto download = cuferry::memcpy_batch_async(pieces, way.how);
  std::fill(pieces.begin(), pieces.end(), segment{});
  CHECK(held.holding());
  CHECK_FALSE(download.ready());
  fill_pattern(from.actual, 4);
  held.release();
  cuda_try(cudaStreamSynchronize(held.get()));
  CHECK(back.first_wrong() == -1);
}

TEST_CASE("a short blocking batch follows its stream, and the legacy stream too") {
  const bool upload = GENERATE(true, false);
  const memory kind = GENERATE(memory::pageable, memory::pinned);
  const std::size_t count = GENERATE(1U, 3U, 16U);
  const stream own(cudaStreamDefault);
  const auto [busy, used] = GENERATE(table<int, int>({{0, 0}, {0, 1}, {1, 0}, {1, 1}, {2, 1}}));
  const std::array<cudaStream_t, 2> streams{cudaStreamLegacy, own.get()};
  const buffer later(memory::pinned, 16_KiB);
  mirror src(upload ? kind : memory::device, later.size(), 1);
  mirror dst(upload ? memory::device : kind, later.size(), 2);
  std::optional<hold> delay;
  if (busy != 2) {
    cudaStream_t where = streams.at(static_cast<std::size_t>(busy));
    fill_pattern(later, 3);
    fill_pattern(src.expected, 3);
    delay.emplace(where, 5ms);
    cuferry::memcpy_async(src.at(0), later.data(), upload ? 0 : later.size(), where).detach();
    if (upload) enqueue_on_host(where, [&] { fill_pattern(src.actual, 3); });
  }
  cuferry::memcpy_batch(shuffled_blocks(dst, src, count, 1000, 1_KiB),
                        streams.at(static_cast<std::size_t>(used)));
  CAPTURE(upload, kind, count, busy, used);
  CHECK(dst.first_wrong() == -1);
}

TEST_CASE("one handle covers a batch that goes both ways") {
  const mirror host(memory::pageable, 8_MiB, 1);
  const mirror device(memory::device, 8_MiB, 2);
  mirror up(memory::device, 8_MiB, 3);
  mirror down(memory::pageable, 8_MiB, 4);
  std::vector<segment> pieces{piece(up, 0, host, 0, 6_MiB), piece(down, 0, device, 0, 6_MiB)};
  for (std::size_t at = 7_MiB; at < 8_MiB; at += 8_KiB) {
    pieces.push_back(piece(down, at, device, at + 1, 4_KiB));
    pieces.push_back(piece(up, at, host, at + 1, 4_KiB));
  }
  const auto engine = test_engine(4_MiB);
  const held_stream delayed(20ms);
  static_cast<void>(cuferry::memcpy_batch_async(pieces, cuferry::on(delayed).with(engine)));
  CHECK(up.first_wrong() == -1);
  CHECK(down.first_wrong() == -1);
  CHECK(engine.stats().staged_copies == 4);
}

TEST_CASE("neighbours merge, and pieces that are neighbours on the device alone go by DMA") {
  const bool host_too = GENERATE(true, false);
  const bool upload = GENERATE(true, false);
  const memory host = host_too ? memory::pinned : memory::pageable;
  const mirror src(upload ? host : memory::device, 2_MiB, 1);
  mirror dst(upload ? memory::device : host, 2_MiB, 2);
  std::vector<segment> pieces;
  for (std::size_t i = 0; i < 1000; ++i) {
    const std::size_t on_host = i * (host_too ? 1001 : 2000);
    pieces.push_back(upload ? piece(dst, i * 1001, src, on_host, 1001)
                            : piece(dst, on_host, src, i * 1001, 1001));
  }
  const auto engine = test_engine();
  cuferry::memcpy_batch(pieces, cuferry::policy().with(engine));
  CHECK(dst.first_wrong() == -1);
  CHECK(engine.stats().kernel_copies == 0);
}

TEST_CASE("pieces don't merge across registrations, and may lie across their edges") {
  const auto call = GENERATE(form::blocking, form::async);
  const bool upload = GENERATE(true, false);
  const std::size_t bytes = GENERATE(64_KiB, 100'000U, 2_KiB);
  const mirror src(upload ? memory::pageable : memory::device, 3_MiB, 1);
  mirror dst(upload ? memory::device : memory::pageable, 3_MiB, 2);
  const mirror& host = upload ? src : dst;
  const std::array<std::size_t, 2> parts{1_MiB, 1_MiB + 512_KiB};
  for (const std::size_t at : parts) cuda_try(cudaHostRegister(host.at(at), 512_KiB, 0));
  std::vector<segment> pieces;
  for (std::size_t at = 0; at + bytes <= 3_MiB; at += bytes) {
    pieces.push_back(piece(dst, at, src, at, bytes));
  }
  const stream own;
  batch_as(call, pieces, cuferry::on(own).with(test_engine()));
  for (const std::size_t at : parts) cuda_try(cudaHostUnregister(host.at(at)));
  CAPTURE(call, upload, bytes);
  CHECK(dst.first_wrong() == -1);
}

TEST_CASE("no batch remembers what kind of memory an earlier one found") {
  const mirror host(memory::pageable, 64_KiB, 1);
  const auto engine = test_engine();
  for (const bool pinned : {true, false, true}) {
    mirror device(memory::device, 64_KiB, 2);
    const auto staged = engine.stats().staged_copies;
    if (pinned) cuda_try(cudaHostRegister(host.at(0), 64_KiB, 0));
    cuferry::memcpy_batch(shuffled_blocks(device, host, 64, 1000, 1_KiB),
                          cuferry::policy().with(engine));
    if (pinned) cuda_try(cudaHostUnregister(host.at(0)));
    CHECK(device.first_wrong() == -1);
    CHECK(engine.stats().staged_copies == staged + (pinned ? 0 : 1));
  }
}

TEST_CASE("a batch spans more allocations than it remembers") {
  const mirror host(GENERATE(memory::pageable, memory::pinned), 550_KiB, 1);
  mirror back(memory::pageable, host.actual.size(), 2);
  std::list<buffer> tensors;
  std::vector<segment> up;
  std::vector<segment> down;
  // The driver puts such allocations next to each other, but refuses a copy across two.
  for (std::size_t at = 0; at < host.actual.size(); at += 512) {
    std::byte* const tensor = tensors.emplace_back(memory::device, 512).data();
    up.push_back({tensor, host.at(at), 512});
    down.push_back({back.at(at), tensor, 512});
  }
  back.expected = host.expected;
  const routed way(GENERATE(routing::automatic, routing::dma), {});
  cuferry::memcpy_batch(up, way.how);
  cuferry::memcpy_batch(down, way.how);
  CHECK(back.first_wrong() == -1);
}

TEST_CASE("a stated direction gives the same bytes, and one that is seen to be wrong throws") {
  const memory kind = GENERATE(memory::pageable, memory::pinned);
  const mirror host(kind, 2_MiB, 1);
  mirror device(memory::device, 2_MiB, 2);
  mirror back(kind, 2_MiB, 3);
  const auto before = device.expected;
  const auto up = shuffled_blocks(device, host, 2000, 1000, 1_KiB);
  for (const auto wrong :
       {cudaMemcpyDeviceToHost, cudaMemcpyHostToHost, cudaMemcpyDeviceToDevice}) {
    CHECK_THROWS_WITH(cuferry::memcpy_batch(up, {}, wrong),
                      ContainsSubstring("piece 0: its memory"));
  }
  CHECK((contents(device.actual) == before));
  cuferry::memcpy_batch(up, {}, cudaMemcpyHostToDevice);
  batch_as(form::async, shuffled_blocks(back, device, 2000, 1000, 1_KiB), {},
           cudaMemcpyDeviceToHost);
  CHECK(device.first_wrong() == -1);
  CHECK(back.first_wrong() == -1);
}

TEST_CASE("empty lists and empty pieces are no-ops, even with null pointers") {
  const mirror host(memory::pageable, 100, 1);
  mirror device(memory::device, 100, 2);
  const held_stream held;
  cuferry::memcpy_batch(std::vector<segment>(), held);
  cuferry::memcpy_batch({{nullptr, nullptr, 0}, {device.at(0), host.at(0), 0}}, held);
  CHECK(cuferry::memcpy_batch_async(std::array<segment, 0>(), held).ready());
  CHECK(held.holding());
  cuferry::memcpy_batch(
      {{nullptr, nullptr, 0}, piece(device, 5, host, 7, 9), {nullptr, nullptr, 0}}, stream());
  CHECK(device.first_wrong() == -1);
}

TEST_CASE("a bad piece is named, and no byte moves") {
  const auto call = GENERATE(form::blocking, form::async);
  const mirror host(memory::pinned, 4_KiB, 1);
  const mirror device(memory::device, 10'000, 2);
  const auto [bad, cause] = GENERATE_REF(
      table<segment, std::string>({{{nullptr, host.at(0), 5}, "the destination is null"},
                                   {{device.at(0), nullptr, 5}, "the source is null"},
                                   {{device.at(0), host.at(0), SIZE_MAX}, "wrap the address space"},
                                   {{device.at(0), device.at(4), 5}, "the ranges overlap"}}));
  const std::size_t index = GENERATE(0U, 9999U);
  std::vector<segment> pieces(10'000);
  for (std::size_t i = 0; i < pieces.size(); ++i) pieces[i] = {device.at(i), host.at(0), 1};
  pieces[index] = bad;
  const cuferry::error thrown = error_from([&] { batch_as(call, pieces); });
  CHECK(thrown.code() == std::errc::invalid_argument);
  CHECK_THAT(thrown.what(), ContainsSubstring("piece " + std::to_string(index) + ": ") &&
                                ContainsSubstring(cause));
  cuda_try(cudaDeviceSynchronize());
  CHECK(device.first_wrong() == -1);
}

TEST_CASE("a piece that overruns its device allocation is left to the driver, which refuses it") {
  const buffer host(GENERATE(memory::pageable, memory::pinned), 4_MiB);
  const mirror device(memory::device, GENERATE(64_KiB, 1_MiB), 2);
  const std::vector<segment> pieces(20, {device.at(0), host.data(), 3_MiB});
  CHECK_THROWS_AS(batch_as(GENERATE(form::blocking, form::async), pieces), cuferry::error);
  CHECK(device.first_wrong() == -1);
}

TEST_CASE(
    "a captured batch of pinned memory replays, and one piece that it can't hold refuses it "
    "whole") {
  mirror host(memory::pinned, 2_MiB, 1);
  const buffer pageable(memory::pageable, 1);
  mirror device(memory::device, 2_MiB + 1, 2);
  const stream own;
  const routed way(GENERATE(every_routing()), own);
  const graph captured(own.get(), [&] {
    const std::vector<segment> mixed{{device.at(2_MiB), host.at(0), 1},
                                     {host.at(1), pageable.data(), 1}};
    CHECK(error_from([&] { batch_as(form::async, mixed, way.how); }).code() ==
          cuda_code(cudaErrorStreamCaptureUnsupported));
    batch_as(form::async, shuffled_blocks(device, host, 400, 5000, 5_KiB), way.how);
  });
  for (const std::uint64_t key : {3U, 4U}) {
    fill_pattern(host.actual, key);
    fill_pattern(host.expected, key);
    shuffled_blocks(device, host, 400, 5000, 5_KiB);
    captured.replay();
    CHECK(device.first_wrong() == -1);
  }
}
