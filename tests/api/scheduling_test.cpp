#include <list>

#include "engine_state.hpp"
#include "testing.hpp"

namespace {

using cuferry::route;

cuferry::engine engine_with(int copy_engines) {
  cuferry::config settings;
  settings.copy_engines = copy_engines;
  return cuferry::engine(settings);
}

}  // namespace

TEST_CASE("bulk that yields arrives whole, at every priority") {
  const auto call = GENERATE(form::blocking, form::async);
  const memory kind = GENERATE(memory::pageable, memory::pinned);
  const auto how =
      GENERATE(cuferry::policy(), cuferry::policy().background(), cuferry::policy().urgent());
  const std::size_t bytes = 33_MiB + 5;
  const guarded_buffer host(kind, bytes, 3);
  const guarded_buffer device(memory::device, bytes);
  fill_pattern(host, 1);
  copy_as(call, device.data(), host.data(), bytes, how);
  fill_pattern(host, 2);
  copy_as(call, host.data(), device.data(), bytes, how);
  CHECK(device.holds(1));
  CHECK(host.holds(1));
}

TEST_CASE("explain tells the route and the turns, and neither copies nor waits") {
  const auto engine = engine_with(2);
  const buffer device = device_pattern(1, 200_MiB);
  const buffer pinned(memory::pinned, device.size());
  const buffer pageable(memory::pageable, device.size());
  const held_stream held;
  const auto how = cuferry::on(held).with(engine);
  const auto up = [&](const buffer& host, std::size_t bytes, const cuferry::policy& policy) {
    return cuferry::explain(device.data(), host.data(), bytes, policy);
  };

  const auto bulk = up(pinned, 200_MiB, how);
  CHECK(bulk.via == route::dma);
  CHECK_FALSE(bulk.staged);
  CHECK(up(pinned, 200_MiB, how.background()).yields_every > 0);
  CHECK(up(pinned, 200_MiB, how.background()).yields_every < bulk.yields_every);
  CHECK(up(pinned, 200_MiB, how.urgent()).yields_every == 0);
  CHECK(up(pinned, 800, how).yields_every == 0);
  CHECK_FALSE(up(pageable, 800, how).staged);
  CHECK_THAT(up(pageable, 800, how.urgent()).reason, ContainsSubstring("inline"));
  CHECK(up(pageable, 100_KiB, how.urgent()).staged);
  CHECK(up(pinned, 800, how.urgent()).via == route::kernel);
  CHECK(up(pinned, 800, how.urgent().via(route::dma)).via == route::dma);
  CHECK_THAT(up(pinned, 800, how.via(route::kernel)).reason, ContainsSubstring("policy"));
  CHECK_THAT(up(pinned, 1_MiB, how.urgent()).reason, ContainsSubstring("prepare()"));
  CHECK_THROWS_WITH(cuferry::explain(nullptr, pinned.data(), 1),
                    ContainsSubstring("cuferry::explain"));

  CHECK(held.holding());
  CHECK(engine.stats().pinned_bytes == 0);
  CHECK(holds_pattern(contents(device.data(), 1_MiB), 1));
}

TEST_CASE("with one copy engine, bulk either way is in an urgent copy's way, and no other's") {
  const int copy_engines = GENERATE(1, 2);
  const memory kind = GENERATE(memory::pageable, memory::pinned);
  CAPTURE(copy_engines, kind);
  const auto engine = engine_with(copy_engines);
  const buffer host(kind, 8_MiB);
  const buffer device(memory::device, host.size());
  const buffer small_host(kind, 800);
  const buffer small_device = device_pattern(1, small_host.size());
  const stream own;
  const auto passes_own_bulk = [&](cudaStream_t where) {
    const auto how = cuferry::on(where).with(engine).urgent();
    const std::string reason =
        cuferry::explain(small_host.data(), small_device.data(), 800, how).reason;
    return reason.find("this engine's bulk") != std::string::npos;
  };
  CHECK_FALSE(passes_own_bulk(own.get()));

  held_stream held;
  auto bulk = cuferry::copy_async(host, device, cuferry::on(held).with(engine));
  CHECK(passes_own_bulk(own.get()) == (copy_engines == 1));
  CHECK_FALSE(passes_own_bulk(held.get()));
  cuferry::copy(small_device, small_host, cuferry::on(own).with(engine));
  CHECK(holds_pattern(small_host, 1));
  CHECK(engine.stats().kernel_copies == 0);

  held.release();
  cuda_try(cudaStreamSynchronize(held.get()));
  CHECK_FALSE(passes_own_bulk(own.get()));
}

TEST_CASE("an urgent copy gets slots when bulk holds all the others") {
  const auto engine = test_engine(1_MiB);
  const auto host = pattern(1, 256_KiB);
  const buffer device(memory::device, 2 * host.size());
  const guarded_buffer urgent(memory::device, GENERATE(as<std::size_t>{}, 100_KiB, 1_MiB));
  const stream own;
  std::list<held_stream> bulk(2);
  std::byte* next = device.data();
  for (const held_stream& held : bulk) {
    cuferry::memcpy_async(next, host.data(), host.size(), cuferry::on(held).with(engine)).detach();
    next += host.size();
  }
  cuferry::copy(pattern(2, urgent.size()), urgent, cuferry::on(own).with(engine).urgent());
  CHECK(bulk.front().holding());
  bulk.clear();
  cuda_try(cudaDeviceSynchronize());
  CHECK(urgent.holds(2));
  CHECK(engine.stats().staged_copies == 3);
}

TEST_CASE("bulk that follows an urgent copy on its stream doesn't keep the urgent slots") {
  const auto engine = test_engine(1_MiB);
  const auto host = pattern(1, 100_KiB);
  const buffer device(memory::device, 3 * host.size());
  const auto upload = [&](std::size_t part, const cuferry::policy& how) {
    return cuferry::memcpy_async(device.data() + part * host.size(), host.data(), host.size(),
                                 how.with(engine));
  };
  const stream own;
  held_stream first;
  held_stream second;
  auto early = upload(0, cuferry::on(first).urgent());
  hold later(first.get());
  upload(0, first.get()).detach();
  upload(1, second.get()).detach();
  first.release();
  early.wait();

  upload(2, cuferry::on(own).urgent()).wait();
  CHECK(engine.stats().staged_copies == 4);
  later.release();
  second.release();
  cuda_try(cudaDeviceSynchronize());
}

TEST_CASE("waiting for earlier work on its stream doesn't turn an urgent copy against its route") {
  const auto engine = test_engine();
  const buffer host(GENERATE(memory::pageable, memory::pinned), 800);
  const buffer device = device_pattern(1, host.size());
  const stream blocking(cudaStreamDefault);
  const hold delay(GENERATE(false, true) ? cudaStreamLegacy : blocking.get(), 300ms);
  copy_as(GENERATE(form::blocking, form::async), host.data(), device.data(), host.size(),
          cuferry::on(blocking).with(engine).urgent());
  CHECK(holds_pattern(host, 1));

  // Only a lag longer than the one that it has seen makes DMA give up the lead again.
  auto& lags = state_of(engine)->lags;
  const auto down = cuferry::detail::direction::download;
  lags.note(down, route::dma, 200ms);
  CHECK(lags.of(down).favourite() == route::kernel);
}

TEST_CASE("prepare doesn't calibrate beside a copy in flight") {
  const auto engine = test_engine(32_MiB);
  const buffer host(GENERATE(memory::pageable, memory::pinned), 8_MiB);
  const buffer device(memory::device, host.size());
  const auto& kernels = state_of(engine)->kernels;
  held_stream held;
  auto upload = cuferry::copy_async(
      host, device, cuferry::on(held).with(engine).via(GENERATE(route::dma, route::kernel)));
  engine.prepare();
  CHECK(held.holding());
  CHECK_FALSE(kernels.calibrated());

  held.release();
  cuda_try(cudaStreamSynchronize(held.get()));
  engine.prepare();
  CHECK(kernels.calibrated());
}

TEST_CASE("a download that waits for its stream holds up no other thread's work") {
  const std::size_t bytes = GENERATE(as<std::size_t>{}, 4, 6'000'000);
  const bool legacy = GENERATE(false, true);
  CAPTURE(bytes, legacy);
  const buffer device = device_pattern(1, bytes);
  const buffer other(memory::device, 100);
  std::vector<std::byte> host(bytes);
  const stream own;
  const stream theirs;
  cudaStream_t where = legacy ? cudaStreamLegacy : own.get();
  hold held(where, 3s);
  auto download = std::async(std::launch::async, [&] { cuferry::copy(device, host, where); });
  std::this_thread::sleep_for(20ms);
  cuda_try(cudaMemsetAsync(other.data(), 0, other.size(), theirs.get()));
  cuda_try(cudaStreamSynchronize(theirs.get()));
  CHECK(held.holding());
  held.release();
  download.get();
  CHECK(holds_pattern(host, 1));
}
