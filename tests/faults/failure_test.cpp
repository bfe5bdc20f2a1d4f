#include "engine_state.hpp"
#include "fixtures.hpp"
#include "model/model.hpp"
#include "testing.hpp"

TEST_CASE(
    "whichever call fails, the bytes are right or it throws, and its neighbours are unharmed") {
  const auto call = GENERATE(form::blocking, form::async);
  const bool upload = GENERATE(true, false);
  const bool warm = GENERATE(true, false);
  const bool urgent = GENERATE(false, true);
  const memory kind = GENERATE(memory::pageable, memory::pinned);
  const std::size_t bytes = GENERATE(as<std::size_t>{}, 100, 1_MiB);
  const buffer host(kind, bytes);
  const buffer device(memory::device, bytes);
  const buffer& src = upload ? host : device;
  const buffer& dst = upload ? device : host;
  const auto neighbour = pattern(7, 300_KiB);
  const buffer between(memory::device, neighbour.size());
  const stream own;
  put_pattern(src.data(), bytes, 1);
  const std::size_t events = model::live_events();
  const std::size_t registered = model::registered_bytes();

  int nth = 0;
  do {
    CAPTURE(call, upload, warm, urgent, kind, bytes, ++nth);
    put_pattern(dst.data(), bytes, 2);
    put_pattern(between.data(), between.size(), 2);
    std::vector<std::byte> back(neighbour.size());
    const auto how = cuferry::on(own).with(test_engine(1_MiB, 2));
    cuferry::transfer earlier;
    if (warm) {
      enqueue_on_host(own.get(), [] { std::this_thread::sleep_for(1ms); });
      earlier = cuferry::copy_async(neighbour, between, how);
    }

    model::fail_call(nth);
    try {
      copy_as(call, dst.data(), src.data(), bytes, urgent ? how.urgent() : how);
      if (model::failed_call().empty()) model::fail_call(0);
      CHECK(holds_pattern(contents(dst), 1));
    } catch (const cuferry::error& thrown) {
      CHECK(thrown.code() == cuda_code(cudaErrorUnknown));
      // The thread sanitizer reports it if the failed copy still runs.
      put_pattern(dst.data(), bytes, 2);
    }

    if (!warm) earlier = cuferry::copy_async(neighbour, between, how);
    cuferry::copy_async(between, back, how).wait();
    REQUIRE(holds_pattern(back, 7));
  } while (!model::failed_call().empty());

  CHECK(nth > 5);
  CHECK(model::live_events() == events);
  CHECK(model::registered_bytes() == registered);
}

TEST_CASE_METHOD(faulting_device, "after a GPU fault, wait throws and the workers let go") {
  const bool upload = GENERATE(true, false);
  std::optional<buffer> host(std::in_place, GENERATE(memory::pageable, memory::pinned), 8_MiB);
  const buffer device(memory::device, host->size());
  const auto engine = test_engine(2_MiB);
  const stream own;
  const auto how = cuferry::on(own).with(engine);
  const hold held(own.get());
  auto first = cuferry::copy_async(upload ? *host : device, upload ? device : *host, how);
  auto second = cuferry::copy_async(device, *host, how);
  model::raise_fault();

  CHECK(error_from([&] { second.wait(); }).code() == cuda_code(cudaErrorIllegalAddress));
  CHECK(first.ready());
  CHECK_THROWS_AS(first.wait(), cuferry::error);
  CHECK_THROWS_AS(cuferry::copy(device, *host, how), cuferry::error);
  host.reset();
  CHECK_NOTHROW(engine.check());
}

TEST_CASE_METHOD(faulting_device, "a failure that nobody waited for goes to on_error and check") {
  const bool detach = GENERATE(true, false);
  std::vector<std::error_code> reported;
  cuferry::config settings;
  settings.on_error = [&](const cuferry::error& failure) { reported.push_back(failure.code()); };
  const cuferry::engine engine(settings);
  const buffer device(memory::device, 1_MiB);
  std::vector<std::byte> host(device.size());
  {
    const held_stream held;
    auto download = cuferry::copy_async(device, host, cuferry::on(held).with(engine));
    if (detach) download.detach();
    model::raise_fault();
    CHECK(cudaStreamSynchronize(held.get()) == cudaErrorIllegalAddress);
  }
  CHECK(error_from([&] { engine.check(); }).code() == cuda_code(cudaErrorIllegalAddress));
  CHECK(reported == std::vector{cuda_code(cudaErrorIllegalAddress)});
  CHECK_NOTHROW(engine.check());
}

TEST_CASE("an engine waits for its detached transfers, in whatever order they were detached") {
  const buffer host(memory::pinned, 1_MiB);
  const buffer first(memory::device, host.size());
  const buffer second(memory::device, host.size());
  fill_pattern(host, 1);
  const stream own;
  std::optional<hold> delay;
  {
    const auto how = cuferry::on(own).with(test_engine());
    auto earlier = cuferry::copy_async(host, first, how);
    delay.emplace(own.get(), 100ms);
    cuferry::copy_async(host, second, how).detach();
    earlier.detach();
  }
  CHECK_FALSE(delay->holding());
}

TEST_CASE("detached transfers that have ended don't pile up") {
  const buffer device(memory::device, 8);
  const auto host = pattern(1, 8);
  const auto how = cuferry::policy().with(test_engine());
  const std::size_t before = model::live_events();
  for (int i = 0; i < 200; ++i) {
    cuferry::copy_async(host, device, how).detach();
    cuda_try(cudaStreamSynchronize(nullptr));
  }
  CHECK(model::live_events() <= before + 40);
}

TEST_CASE_METHOD(faulting_device, "a GPU fault ends every call with an error") {
  const public_call& call = every_call().at(GENERATE(range(std::size_t{0}, every_call().size())));
  const bool upload = GENERATE(true, false);
  CAPTURE(call.name, upload);
  const buffer host(memory::pageable, 4_MiB);
  const buffer device(memory::device, host.size());
  cuferry::config settings;
  settings.workers = 2;
  settings.on_error = nullptr;
  const cuferry::engine engine(settings);
  const held_stream held;
  const auto fault = std::async(std::launch::async, [] {
    cuda_try(cudaSetDevice(0));
    std::this_thread::sleep_for(10ms);
    model::raise_fault();
  });
  const auto failure = error_from([&] {
    call.start(upload ? device.data() : host.data(), upload ? host.data() : device.data(),
               host.size(), cuferry::on(held).with(engine))
        .wait();
  });
  fault.wait();
  CHECK(failure.code() == cuda_code(cudaErrorIllegalAddress));
  auto& state = *state_of(engine);
  state.detached.take_failure();  // Some of the calls detach a part.
  CHECK(state.host->workers.pending() == 0);
}
