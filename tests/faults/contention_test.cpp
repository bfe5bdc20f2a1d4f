// Busy and slow copy engines and SMs, as only the model can make them to order.

#include "engine_state.hpp"
#include "fixtures.hpp"
#include "model/model.hpp"
#include "testing.hpp"

using cuferry::route;

TEST_CASE("DMA never runs longer than explain says without letting the copy engine go") {
  const memory kind = GENERATE(memory::pageable, memory::pinned);
  const bool upload = GENERATE(true, false);
  const bool background = GENERATE(true, false);
  CAPTURE(kind, upload, background);
  const buffer host(kind, background ? 20_MiB : 70_MiB);
  const buffer device(memory::device, host.size());
  const buffer& src = upload ? host : device;
  const buffer& dst = upload ? device : host;
  const stream own;
  auto how = cuferry::on(own).with(test_engine());
  if (background) how = how.background();

  const std::size_t turn = cuferry::explain(dst.data(), src.data(), src.size(), how).yields_every;
  CHECK(turn == (background ? 4_MiB : 32_MiB));
  cuferry::copy(src, dst, how);
  // A sliver at the end joins the chunk before it.
  CHECK(model::longest_dma_run(own.get()) <= turn + 256_KiB);
}

TEST_CASE("a run of short pinned copies yields like one long one") {
  const buffer host(memory::pinned, 1_MiB);
  const buffer device(memory::device, host.size());
  const stream own;
  const auto how = cuferry::on(own).with(test_engine()).background();
  for (int i = 0; i < 20; ++i) cuferry::copy_async(device, host, how).detach();
  CHECK(model::longest_dma_run(own.get()) == 4_MiB);
}

TEST_CASE_METHOD(changed_machine, "prepare works on a full device, without calibrating") {
  model::settings().device_full = true;
  const auto engine = test_engine(1_MiB);
  CHECK_NOTHROW(engine.prepare());
  CHECK_FALSE(state_of(engine)->kernels.calibrated());
}

TEST_CASE_METHOD(changed_machine, "an urgent copy changes route when its own lags, and only then") {
  enum class style { blocking, waited, synchronised, detached };
  const style call = GENERATE(style::blocking, style::waited, style::synchronised, style::detached);
  CAPTURE(call);
  const buffer host(GENERATE(memory::pageable, memory::pinned), 800);
  const buffer device = device_pattern(1, host.size());
  const auto engine = test_engine();
  const stream own;
  const auto how = cuferry::on(own).with(engine).urgent();
  const auto by_kernel_in = [&](int copies) {
    const auto before = engine.stats().kernel_copies;
    for (int i = 0; i < copies; ++i) {
      if (call == style::blocking) {
        cuferry::copy(device, host, how);
        continue;
      }
      auto download = cuferry::copy_async(device, host, how);
      if (call == style::detached) download.detach();
      if (call != style::waited) cuda_try(cudaStreamSynchronize(own.get()));
    }
    return engine.stats().kernel_copies - before;
  };

  model::settings().kernel_delay = 100ms;
  // A blocking call takes even its first copy back.
  CHECK(by_kernel_in(4) == (call == style::blocking ? 0 : 1));
  model::settings().kernel_delay = 0ms;
  model::settings().dma_delay = 250ms;
  // A blocking call gave up on its kernel so soon that, on a loaded machine, DMA may have lagged
  // more. It then tries the kernel once too early, and takes one copy longer to change.
  const auto by_kernel = by_kernel_in(4);
  CHECK((call == style::blocking ? by_kernel >= 2 : by_kernel == 3));
  CHECK(holds_pattern(host, 1));
}

TEST_CASE_METHOD(changed_machine, "calibration keeps large copies off kernels that are slow") {
  const bool slow = GENERATE(true, false);
  const buffer host(memory::pinned, 1_MiB);
  const buffer device(memory::device, host.size());
  const auto engine = test_engine(1_MiB);
  (slow ? model::settings().kernel_delay : model::settings().dma_delay) = 50ms;
  engine.prepare();
  const auto route_of = [&](std::size_t bytes, const cuferry::policy& how) {
    return cuferry::explain(host.data(), device.data(), bytes, how.with(engine)).via;
  };
  CHECK(route_of(1_MiB, cuferry::policy().urgent()) == (slow ? route::dma : route::kernel));
  CHECK(route_of(800, cuferry::policy().urgent()) == route::kernel);
  CHECK(route_of(1_MiB, {}) == route::dma);
}

TEST_CASE_METHOD(changed_machine, "with one copy engine, a plain copy beside bulk needs no SM") {
  cuda_try(cudaDeviceReset());
  model::settings().copy_engines = 1;
  const buffer host(memory::pinned, 8_MiB);
  const buffer device(memory::device, host.size());
  // The kernels may be enabled after the engine is made.
  cuferry::detail::registered_kernels() = nullptr;
  const auto engine = cuferry::default_engine();
  cuferry::enable_kernels();
  engine.prepare();
  const held_stream held;
  cuferry::copy_async(host, device, held.get()).detach();
  const model::sm_hold busy;
  std::array<std::byte, 800> small{};
  cuferry::memcpy_async(small.data(), device.data() + 1_MiB, small.size(), {}).wait();
  CHECK(engine.stats().kernel_copies == 0);
  const auto urgent =
      cuferry::explain(small.data(), device.data(), small.size(), cuferry::policy().urgent());
  CHECK_THAT(urgent.reason, ContainsSubstring("this engine's bulk"));
}

TEST_CASE_METHOD(changed_machine, "kernels built for another GPU fail only those who force them") {
  model::settings().kernel_image = false;
  const auto how = cuferry::policy().with(test_engine());
  CHECK(round_trips(form::blocking, 800, how.urgent()));
  CHECK(error_from([&] { round_trips(form::blocking, 800, how.via(route::kernel)); }).code() ==
        cuda_code(cudaErrorNoKernelImageForDevice));
}

TEST_CASE_METHOD(changed_machine, "without wait-values pinned bulk goes in one piece") {
  model::settings().wait_values = false;
  const buffer host(memory::pinned, 9_MiB);
  const stream own;
  cuferry::copy(device_pattern(1, host.size()), host,
                cuferry::on(own).with(test_engine()).background());
  CHECK(holds_pattern(host, 1));
  CHECK(model::longest_dma_run(own.get()) == host.size());
}
