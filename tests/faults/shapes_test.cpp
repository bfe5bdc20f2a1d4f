// Batches, strided copies and conversions, where calls fail or the machine is odd.

#include <cuferry/convert.cuh>

#include <cuda/std/span>

#include <cstdint>
#include <cstring>
#include <functional>

#include "engine_state.hpp"
#include "fixtures.hpp"
#include "model/model.hpp"
#include "testing.hpp"

namespace {

enum class reshaping { batch, rows, widening, narrowing };

auto every_shape() {
  return Catch::Generators::values(
      {reshaping::batch, reshaping::rows, reshaping::widening, reshaping::narrowing});
}

constexpr std::size_t side_bytes = 640_KiB;

/// Starts a transfer between two buffers of `side_bytes`.
cuferry::transfer start(reshaping kind, std::byte* dst, const std::byte* src,
                        const cuferry::policy& how) {
  using cuda::std::span;
  constexpr std::size_t count = side_bytes / sizeof(float);
  if (kind == reshaping::rows) return cuferry::memcpy_2d_async(dst, 16, src, 12, 8, 40'000, how);
  if (kind == reshaping::widening) {
    return cuferry::convert_async(span(reinterpret_cast<const std::uint16_t*>(src), count),
                                  span(reinterpret_cast<float*>(dst), count), how);
  }
  if (kind == reshaping::narrowing) {
    return cuferry::convert_async(span(reinterpret_cast<const float*>(src), count),
                                  span(reinterpret_cast<std::uint16_t*>(dst), count), how);
  }
  std::vector<cuferry::segment> pieces;
  for (std::size_t at = 0; at < side_bytes; at += 16_KiB) {
    pieces.push_back({dst + at, src + side_bytes - 16_KiB - at, 15_KiB});
  }
  return cuferry::memcpy_batch_async(pieces, how);
}

/// What that makes of patterns 2 and 1, between host buffers.
std::vector<std::byte> result_of(reshaping kind) {
  auto dst = pattern(2, side_bytes);
  start(kind, dst.data(), pattern(1, side_bytes).data(), {}).wait();
  return dst;
}

bool arrives(reshaping kind, const buffer& dst, const buffer& src, const cuferry::policy& how) {
  put_pattern(src.data(), side_bytes, 1);
  put_pattern(dst.data(), side_bytes, 2);
  start(kind, dst.data(), src.data(), how).wait();
  return contents(dst) == result_of(kind);
}

/// Small pieces both ways, pinned and pageable, which travel as four shapes.
struct mixed_batch {
  mixed_batch() {
    for (std::size_t at = 0; at < 120_KiB; at += 4_KiB) {
      std::size_t place = at;
      for (const mirror* host : {&pageable, &pinned}) {
        device.expect(place, *host, at, 900);
        pieces.push_back({device.at(place), host->at(at), 900});
        place += 1_KiB;
      }
      for (mirror* host : {&pageable, &pinned}) {
        host->expect(at + 2_KiB, device, at + 3_KiB, 900);
        pieces.push_back({host->at(at + 2_KiB), device.at(at + 3_KiB), 900});
      }
    }
  }

  [[nodiscard]] bool arrived() const {
    return pageable.first_wrong() == -1 && pinned.first_wrong() == -1 && device.first_wrong() == -1;
  }

  mirror pageable{memory::pageable, 120_KiB, 1};
  mirror pinned{memory::pinned, 120_KiB, 2};
  mirror device{memory::device, 120_KiB, 3};
  std::vector<cuferry::segment> pieces;
};

}  // namespace

TEST_CASE("whichever call fails, a shaped transfer is right or throws") {
  const reshaping kind = GENERATE(every_shape());
  const bool upload = GENERATE(true, false);
  const buffer host(GENERATE(memory::pageable, memory::pinned), side_bytes);
  const buffer device(memory::device, side_bytes);
  const buffer& src = upload ? host : device;
  const buffer& dst = upload ? device : host;
  const auto expected = result_of(kind);
  const stream own;
  const auto how = cuferry::on(own).with(test_engine(1_MiB, 2));
  REQUIRE(arrives(kind, dst, src, how));
  int nth = 0;
  do {
    CAPTURE(kind, upload, ++nth);
    put_pattern(dst.data(), side_bytes, 2);
    model::fail_call(nth);
    try {
      start(kind, dst.data(), src.data(), how).wait();
      if (model::failed_call().empty()) model::fail_call(0);
      CHECK((contents(dst) == expected));
    } catch (const cuferry::error& thrown) {
      CHECK(thrown.code() == cuda_code(cudaErrorUnknown));
    }
  } while (!model::failed_call().empty());
  CHECK(nth > 5);
}

TEST_CASE("when a call fails midway through a mixed batch, nothing of it is left running") {
  const auto call = GENERATE(form::blocking, form::async);
  const stream own;
  const routed way(GENERATE(routing::automatic, routing::dma),
                   cuferry::on(own).with(test_engine(1_MiB, 2)));
  int nth = 0;
  do {
    CAPTURE(call, ++nth);
    const mixed_batch batch;
    enqueue_on_host(own.get(), [] { std::this_thread::sleep_for(1ms); });
    model::fail_call(nth);
    try {
      if (call == form::blocking) {
        cuferry::memcpy_batch(batch.pieces, way.how);
      } else {
        cuferry::memcpy_batch_async(batch.pieces, way.how).wait();
      }
      if (model::failed_call().empty()) model::fail_call(0);
      CHECK(batch.arrived());
    } catch (const cuferry::error& thrown) {
      CHECK(thrown.code() == cuda_code(cudaErrorUnknown));
      const auto left = contents(batch.device.actual);
      cuda_try(cudaStreamSynchronize(own.get()));
      CHECK((contents(batch.device.actual) == left));
    }
  } while (!model::failed_call().empty());
  CHECK(nth > 20);
}

TEST_CASE_METHOD(faulting_device, "after a GPU fault, the workers let go of all parts of a batch") {
  const mixed_batch batch;
  const auto engine = test_engine(2_MiB);
  const held_stream held;
  auto transfer = cuferry::memcpy_batch_async(batch.pieces, cuferry::on(held).with(engine));
  model::raise_fault();
  CHECK(error_from([&] { transfer.wait(); }).code() == cuda_code(cudaErrorIllegalAddress));
  CHECK(state_of(engine)->host->workers.pending() == 0);
}

TEST_CASE_METHOD(changed_machine, "shaped transfers are right on machines that lack something") {
  const int lack = GENERATE(0, 1, 2, 3, 4);
  auto& machine = model::settings();
  machine.wait_values = lack != 0;
  machine.batch_copies = lack != 1;
  machine.kernel_image = lack != 1 && lack != 2;
  machine.shares_host_memory = lack == 3;
  if (lack == 4) machine.pin_limit = model::registered_bytes();
  const stream own;
  const auto how = cuferry::on(own).with(test_engine(4_MiB));
  const buffer host(GENERATE(memory::pageable, memory::pinned), side_bytes);
  const buffer device(memory::device, side_bytes);
  const reshaping kind = GENERATE(every_shape());
  CAPTURE(lack, kind);
  CHECK(arrives(kind, device, host, how));
  CHECK(arrives(kind, host, device, how));
}

TEST_CASE("no kernel is aimed at another device's memory") {
  const reshaping kind = GENERATE(every_shape());
  const buffer far = on_second_device(side_bytes);
  const buffer near(GENERATE(memory::pageable, memory::pinned, memory::device), side_bytes);
  const stream own;
  cudaStream_t where = GENERATE(false, true) ? own.get() : nullptr;
  CAPTURE(kind, where);
  CHECK(arrives(kind, far, near, where));
  CHECK(arrives(kind, near, far, where));
}

TEST_CASE("a batch looks up each allocation and mapping, not each piece") {
  constexpr std::size_t count = 4096;
  const memory kind = GENERATE(memory::pageable, memory::pinned);
  const auto stated = GENERATE(cudaMemcpyDefault, cudaMemcpyHostToDevice);
  const buffer host(kind, count * 4_KiB);
  const std::array devices{buffer(memory::device, 1_MiB), buffer(memory::device, 1_MiB)};
  std::vector<cuferry::segment> pieces(count);
  for (std::size_t i = 0; i < count; ++i) {
    pieces[i] = {devices.at(i % 2).data() + i * 256, host.data() + i * 7 % count * 4_KiB, 16};
  }
  const std::size_t before = model::pointer_queries();
  cuferry::memcpy_batch(pieces, stream(), stated);
  CHECK(model::pointer_queries() - before <= (stated == cudaMemcpyDefault ? 28 : 9));
}

TEST_CASE("large pieces and wide rows yield, as a plain copy does") {
  const buffer host(GENERATE(memory::pageable, memory::pinned), 24_MiB);
  const buffer device(memory::device, host.size());
  const stream own;
  const auto how = cuferry::on(own).with(test_engine()).background();
  std::vector<cuferry::segment> pieces;
  for (std::size_t at = 0; at < host.size(); at += 2_MiB) {
    pieces.push_back({device.data() + at, host.data() + at, 2_MiB - 1});
  }
  cuferry::memcpy_batch(pieces, how);
  cuferry::memcpy_2d(device.data(), 8_KiB, host.data(), 8_KiB, 7_KiB, host.size() / 8_KiB, how);
  CHECK(model::longest_dma_run(own.get()) > 1_MiB);
  CHECK(model::longest_dma_run(own.get()) <= 4_MiB + 256_KiB);
}

TEST_CASE_METHOD(changed_machine, "with no room for scratch, a kernel reshapes across the link") {
  const buffer host(GENERATE(memory::pageable, memory::pinned), 1_MiB);
  mirror device(memory::device, 2_MiB, 2);
  fill_pattern(host, 1);
  for (std::size_t i = 0; i < host.size(); ++i) device.expected[2 * i] = host.data()[i];
  const auto engine = test_engine(4_MiB);
  model::settings().device_full = true;
  cuferry::memcpy_2d(device.at(0), 2, host.data(), 1, 1, host.size(),
                     cuferry::policy().with(engine));
  CHECK(device.first_wrong() == -1);
  CHECK(engine.stats().kernel_copies == 1);
}

TEST_CASE("a capture in which any one CUDA call fails gives a graph that replays to its end") {
  const buffer host(memory::pageable, 3_MiB);
  const buffer device(memory::device, host.size());
  const auto engine = test_engine(8_MiB);
  const stream own;
  const auto how = cuferry::on(own).with(engine);
  for (int nth = 1;; ++nth) {
    bool has_failed = false;
    const graph captured(own.get(), [&] {
      model::fail_call(nth);
      try {
        cuferry::copy_async(host, device, how).wait();
      } catch (const cuferry::error&) {  // NOLINT(bugprone-empty-catch)
      }
      has_failed = !model::failed_call().empty();
      model::fail_call(0);
      cuferry::copy_async(host, device, how).wait();
    });
    for (const std::uint64_t key : {1U, 2U}) {
      fill_pattern(host, key);
      captured.replay();
      REQUIRE(holds_pattern(contents(device), key));
    }
    if (!has_failed) break;
  }
}
