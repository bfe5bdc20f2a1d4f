// Machines that differ from the usual one, as only the model can.

#include <cuferry/detail/machine/cpu_budget.hpp>

#include <thread>

#include "fixtures.hpp"
#include "model/model.hpp"
#include "testing.hpp"

TEST_CASE_METHOD(changed_machine, "without wait-values an upload still follows its stream") {
  model::settings().wait_values = false;
  const auto engine = test_engine();
  auto host = pattern(1, 2_MiB);
  const buffer device(memory::device, host.size());
  const stream own;
  enqueue_on_host(own.get(), [&] {
    std::this_thread::sleep_for(20ms);
    fill_pattern(host, 2);
  });
  const auto report = cuferry::copy_async(host, device, cuferry::on(own).with(engine)).report();
  CHECK(report.fell_back == cuferry::fallback::no_wait_values);
  CHECK(holds_pattern(contents(device), 2));
  CHECK(engine.stats().last_fallback == cuferry::fallback::no_wait_values);
}

TEST_CASE_METHOD(changed_machine, "when pinning is refused the driver copies, and stats says so") {
  model::settings().pin_limit = model::registered_bytes() + GENERATE(0_MiB, 8_MiB);
  const auto engine = test_engine();
  cudaGetLastError();
  CHECK(round_trips(GENERATE(form::blocking, form::async), 20_MiB, cuferry::policy().with(engine)));
  CHECK(engine.stats().fallbacks == 2);
  CHECK(engine.stats().last_fallback == cuferry::fallback::pinning_refused);
  CHECK(cudaGetLastError() == cudaSuccess);
  CHECK(error_from([&] { engine.prepare(); }).code() == cuda_code(cudaErrorMemoryAllocation));
  CHECK_THROWS_WITH(cuferry::pinned_buffer(9_MiB), ContainsSubstring("pinning 9437184 bytes"));

  model::settings().pin_limit = SIZE_MAX;
  engine.prepare();
  CHECK(round_trips(form::async, 1_MiB, cuferry::policy().with(engine)));
  CHECK(engine.stats().staged_copies == 2);
}

TEST_CASE_METHOD(changed_machine, "when pinning is capped the engine stages with what it got") {
  model::settings().pin_limit = model::registered_bytes() + 17_MiB;
  const auto engine = test_engine();
  CHECK(round_trips(form::async, 40_MiB, cuferry::policy().with(engine)));
  CHECK(engine.stats().staged_copies == 2);
}

TEST_CASE_METHOD(changed_machine,
                 "a GPU that shares the host's page tables stages only for order") {
  model::settings().shares_host_memory = true;
  const auto engine = test_engine();
  CHECK(round_trips(form::blocking, 8_MiB, cuferry::policy().with(engine)));
  CHECK(engine.stats().staged_copies == 0);
  CHECK(round_trips(form::async, 8_MiB, cuferry::policy().with(engine)));
  CHECK(engine.stats().staged_copies == 2);
}

TEST_CASE("using only the second device leaves the first without a context") {
  cuda_try(cudaDeviceReset());
  CHECK(all_threads(1, [](std::size_t) {
    cuda_try(cudaSetDevice(1));
    const buffer device(memory::device, 2_MiB);
    const auto host = pattern(1, device.size());
    std::thread([&] { cuferry::copy_async(host, device, {}).wait(); }).join();
    return holds_pattern(contents(device), 1);
  }));
  CHECK_FALSE(model::context_active(0));
}

TEST_CASE("memory on another device is copied after both default streams' work") {
  const buffer device = on_second_device(2_MiB);
  auto host = pattern(1, device.size());
  const auto staged = cuferry::default_engine(1).stats().staged_copies;
  const hold delay(cudaStreamLegacy, 20ms);
  enqueue_on_host(cudaStreamLegacy, [&] { fill_pattern(host, 2); });
  cudaStream_t where = GENERATE(cudaStreamLegacy, cudaStreamPerThread);
  cuferry::copy_async(host, device, where).detach();
  cuda_try(cudaStreamSynchronize(where));
  CHECK(holds_pattern(contents(device), 2));
  CHECK(cuferry::default_engine(1).stats().staged_copies ==
        staged + (cuferry::detail::cpu_budget() > 1 ? 1 : 0));
  int current = -1;
  cuda_try(cudaGetDevice(&current));
  CHECK(current == 0);
}

TEST_CASE("a stream brings its own device, and an engine must match it") {
  const buffer device = on_second_device(2_MiB);
  const auto host = pattern(1, device.size());
  cuda_try(cudaSetDevice(1));
  const stream second;
  const auto second_engine = test_engine();
  cuda_try(cudaSetDevice(0));
  cuferry::copy(host, device, cuferry::on(second).with(second_engine));
  CHECK(holds_pattern(contents(device), 1));
  CHECK(second_engine.stats().staged_copies == 1);

  const auto first_engine = test_engine();
  CHECK_THROWS_WITH(cuferry::copy(host, device, cuferry::on(second).with(first_engine)),
                    ContainsSubstring("the engine serves device 0"));
  const stream first;
  cuferry::copy(pattern(2, device.size()), device, cuferry::on(first).with(first_engine));
  CHECK(holds_pattern(contents(device), 2));
  CHECK(first_engine.stats().last_fallback == cuferry::fallback::foreign_memory);
}

TEST_CASE("every call moves memory that is on another device, and leaves the current one") {
  const buffer far = on_second_device(640_KiB);
  const buffer host(GENERATE(memory::pageable, memory::pinned), far.size());
  const stream own;
  check_every_call(host.data(), far.data(), far.size(), GENERATE(false, true) ? own.get() : nullptr,
                   true);
  int current = -1;
  cuda_try(cudaGetDevice(&current));
  CHECK(current == 0);
}

TEST_CASE("ranks on one node start fewer workers each") {
  ::setenv("OMPI_COMM_WORLD_LOCAL_SIZE", "1024", 1);  // NOLINT(concurrency-mt-unsafe)
  const auto engine = test_engine(1_MiB, 0);
  ::unsetenv("OMPI_COMM_WORLD_LOCAL_SIZE");  // NOLINT(concurrency-mt-unsafe)
  engine.prepare();
  CHECK(engine.stats().workers == 1);
}

TEST_CASE("a plan refuses a stream of another GPU than its memory's, and names both") {
  const buffer far = on_second_device(64);
  std::vector<std::byte> host(far.size());
  cuferry::plan download;
  download.add(far, host);
  CHECK_THAT(error_from([&] { download.run(stream()); }).what(),
             ContainsSubstring("memory is on device 1, but the stream is on device 0"));
}
