// Calls beside a kernel of the program's that holds every SM. A fault here is a hang.

#include <cuferry/convert.cuh>

#include <cuda/std/span>

#include <array>
#include <optional>
#include <string_view>

#include "engine_state.hpp"
#include "fixtures.hpp"
#include "model/model.hpp"
#include "testing.hpp"

namespace {

/// Takes a pattern up and down through each call that blocks.
void check_blocking_calls(const buffer& host, const buffer& device, const cuferry::policy& how) {
  std::uint64_t key = 0;
  for (const public_call& call : every_call()) {
    if (std::string_view(call.name).find("_async") != std::string_view::npos) continue;
    CAPTURE(call.name);
    fill_pattern(host, ++key);
    call.start(device.data(), host.data(), host.size(), how).wait();
    fill_pattern(host, 0);
    call.start(host.data(), device.data(), host.size(), how).wait();
    CHECK(holds_pattern(host, key));
  }
}

std::vector<cuferry::segment> reversed_pieces(std::byte* dst, const std::byte* src,
                                              std::size_t bytes) {
  std::vector<cuferry::segment> pieces;
  for (std::size_t at = bytes; at > 0; at -= 64)
    pieces.push_back({dst + at - 64, src + at - 64, 64});
  return pieces;
}

}  // namespace

TEST_CASE(
    "every blocking call finishes while every SM is held, and takes the kernels again after") {
  const buffer host(GENERATE(memory::pageable, memory::pinned), 128_KiB);
  const buffer device(memory::device, host.size());
  const auto engine = test_engine();
  const stream own;
  const auto plain = cuferry::on(GENERATE(false, true) ? own.get() : nullptr).with(engine);
  const auto how =
      std::array{plain, plain.urgent(), plain.via(cuferry::route::kernel)}.at(GENERATE(0U, 1U, 2U));
  {
    const model::sm_hold held;
    check_blocking_calls(host, device, how);
    CHECK(engine.stats().kernel_copies == 0);
    fill_pattern(host, 77);
  }
  // The kernels that were called off get their turn now, and must do nothing.
  const auto before = contents(device);
  cuda_try(cudaDeviceSynchronize());
  CHECK(holds_pattern(host, 77));
  CHECK(contents(device) == before);
  check_blocking_calls(host, device, how);
  CHECK(engine.stats().kernel_copies > 0);
}

TEST_CASE("a load of many small entries finishes while every SM is held") {
  const scratch_directory directory;
  put_file(directory / "saved", pattern(1, 200 * 4_KiB));
  const buffer device(memory::device, 200 * 4_KiB);
  std::vector<cuferry::file_entry> entries;
  for (std::size_t at = 0; at < device.size(); at += 4_KiB)
    entries.push_back({device.data() + at, at, 4000});
  const auto engine = test_engine();
  cuferry::read_file(directory / "saved", entries, cuferry::policy().with(engine));
  REQUIRE(engine.stats().kernel_copies > 0);

  put_file(directory / "saved", pattern(2, device.size()));
  const model::sm_hold held;
  cuferry::read_file(directory / "saved", entries, cuferry::policy().with(engine));
  CHECK(holds_pattern(contents(device.data(), 4000), 2));
}

TEST_CASE("a batch finishes if the SMs are taken in the middle of it") {
  const int blocks_first = GENERATE(1, 16, 20, 70);
  const bool upload = GENERATE(true, false);
  const buffer host(GENERATE(memory::pageable, memory::pinned), 512_KiB);
  const buffer device(memory::device, host.size());
  const buffer& src = upload ? host : device;
  const buffer& dst = upload ? device : host;
  put_pattern(src.data(), src.size(), 1);
  const stream own;
  const auto how = cuferry::on(own).with(test_engine(1_MiB));
  const model::sm_hold held(blocks_first);
  cuferry::memcpy_batch(reversed_pieces(dst.data(), src.data(), src.size()), how);
  CHECK(holds_pattern(contents(dst), 1));
}

TEST_CASE("no number of calls with the default policy loads the kernels, which would wait") {
  cuda_try(cudaDeviceReset());
  const buffer host(GENERATE(memory::pageable, memory::pinned), 64_KiB);
  const buffer device(memory::device, host.size());
  const stream own;
  const held_stream waiting_for_us(20s);
  for (int call = 0; call < 8; ++call) {
    cuferry::memcpy_batch(reversed_pieces(device.data(), host.data(), host.size()), own);
  }
  check_blocking_calls(host, device, own);
  check_blocking_calls(host, device, cuferry::on(own).urgent());
  CHECK(cuferry::default_engine().stats().kernel_copies == 0);
  CHECK_FALSE(model::kernels_loaded(0));
  CHECK(waiting_for_us.holding());
}

TEST_CASE("a blocking call that may load the kernels does so if it gains and an SM is free") {
  cuda_try(cudaDeviceReset());
  const auto may_load = cuferry::policy().load_kernels();
  CHECK(round_trips(form::blocking, 8_MiB, may_load));
  CHECK_FALSE(model::kernels_loaded(0));

  const buffer host(memory::pinned, 64_KiB);
  const buffer device(memory::device, host.size());
  const auto pieces = reversed_pieces(device.data(), host.data(), host.size());
  {
    const model::sm_hold held;
    cuferry::memcpy_batch(pieces, may_load);
    cuferry::memcpy(device.data(), host.data(), 800, cuferry::policy().via(cuferry::route::kernel));
    CHECK_FALSE(model::kernels_loaded(0));
  }
  cuda_try(cudaDeviceSynchronize());
  cuferry::memcpy_batch(pieces, may_load);
  CHECK(cuferry::default_engine().stats().kernel_copies == 1);
}

TEST_CASE("a conversion within a device has its kernel from the first call on") {
  cuda_try(cudaDeviceReset());
  const std::array<short, 1> number{-5};
  const buffer from(memory::device, sizeof(short));
  const buffer to(memory::device, sizeof(int));
  const cuda::std::span dst(reinterpret_cast<int*>(to.data()), 1);
  const cuda::std::span src(reinterpret_cast<short*>(from.data()), 1);
  cuferry::copy(number, src);
  if (GENERATE(false, true)) {
    const stream own;
    graph(own.get(), [&] { cuferry::convert_async(src, dst, own).detach(); }).replay();
    cuda_try(cudaStreamSynchronize(own.get()));
  } else {
    cuferry::convert(src, dst);
    held_stream held(2s);
    const auto conversion = cuferry::convert_async(src, dst, held);
    CHECK(held.holding());
    held.release();
  }
  CHECK(cuferry::to_host(dst)[0] == -5);
}

TEST_CASE_METHOD(changed_machine,
                 "a ring whose kernel was called off stays taken until its last gate has run") {
  static auto& enqueue_gate =
      const_cast<cuferry::detail::driver_api&>(cuferry::detail::driver()).stream_mem_ops;
  static const auto real = enqueue_gate;
  static std::optional<hold> stall;
  const buffer device = device_pattern(1, 16_MiB);
  std::vector<std::byte> host(device.size());
  const auto engine = test_engine(8_MiB);
  const stream own;
  const auto how = cuferry::on(own).with(engine).via(cuferry::route::kernel);
  cuferry::copy(device, host, how);

  // The first gate is on the private stream, between the first two kernels.
  model::settings().kernel_delay = 1ms;
  enqueue_gate = [](CUstream where, unsigned count, CUstreamBatchMemOpParams* steps,
                    unsigned flags) {
    enqueue_gate = real;
    stall.emplace(where);
    return real(where, count, steps, flags);
  };
  fill_pattern(host, 0);
  cuferry::copy(device, host, how);
  CHECK(holds_pattern(host, 1));
  auto& rings = state_of(engine)->rings;
  CHECK_FALSE(rings.idle());
  stall.reset();
  cuda_try(cudaDeviceSynchronize());
  CHECK(rings.idle());
}

TEST_CASE_METHOD(changed_machine, "a driver that tells nothing of mappings gets DMA") {
  model::settings().tells_mappings = false;
  const buffer host(GENERATE(memory::pageable, memory::pinned), 64_KiB);
  const buffer device(memory::device, host.size());
  const auto engine = test_engine();
  check_every_call(host.data(), device.data(), host.size(), cuferry::policy().with(engine));
  CHECK(engine.stats().kernel_copies == 0);
}
