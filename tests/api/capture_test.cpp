#include "testing.hpp"

TEST_CASE("every call that is captured replays right, or throws and leaves the capture valid") {
  const memory kind = GENERATE(memory::pageable, memory::pinned);
  const bool upload = GENERATE(true, false);
  const buffer host(kind, 640_KiB);
  const buffer device(memory::device, host.size());
  const buffer& src = upload ? host : device;
  const buffer& dst = upload ? device : host;
  const stream own;
  const auto how = GENERATE(false, true) ? cuferry::on(own).urgent() : cuferry::on(own);
  for (const public_call& call : every_call()) {
    CAPTURE(kind, upload, call.name);
    std::optional<cuferry::error> refusal;
    const graph captured(own.get(), [&] {
      try {
        call.start(dst.data(), src.data(), src.size(), how).wait();
      } catch (const cuferry::error& thrown) {
        refusal = thrown;
      }
    });
    REQUIRE(refusal.has_value() == !call.async);
    if (refusal) {
      CHECK(refusal->code() == cuda_code(cudaErrorStreamCaptureUnsupported));
      continue;
    }
    for (const std::uint64_t key : {1U, 2U}) {
      put_pattern(src.data(), src.size(), key);
      captured.replay();
      CHECK(holds_pattern(contents(dst), key));
    }
  }
}

TEST_CASE("no call breaks another thread's capture, from an engine's start to its end") {
  const buffer host(memory::pageable, 640_KiB);
  const buffer device(memory::device, host.size());
  const buffer witness = device_pattern(1, 8);
  const stream capturing(GENERATE(as<unsigned>{}, cudaStreamDefault, cudaStreamNonBlocking));
  const stream other;
  const auto use_everything = [&](std::size_t) {
    const auto engine = test_engine(8_MiB);
    engine.prepare();
    for (const public_call& call : every_call()) {
      for (const auto& how : {cuferry::on(other), cuferry::on(other).with(engine).urgent()}) {
        static_cast<void>(call.start(device.data(), host.data(), host.size(), how).report());
        call.start(host.data(), device.data(), host.size(), how).wait();
      }
    }
    engine.check();
    const cuferry::pinned_buffer pinned(1_MiB);
    const cuferry::scoped_pin pin(host);
    const cuferry::pinned_pool pool(4_MiB);
    pool.deallocate_async(pool.allocate_async(1_MiB, other), other);
    pool.deallocate_async(pool.allocate(1_MiB), capturing);
    return pool.trim() > 0;
  };
  const graph captured(capturing.get(), [&] {
    cuda_try(cudaMemsetAsync(witness.data(), 0, witness.size(), capturing.get()));
    CHECK(all_threads(1, use_everything));
  });
  captured.replay();
  CHECK(contents(witness) == std::vector<std::byte>(8));
}

TEST_CASE("a captured pinned copy replays, and a blocking one is refused") {
  const buffer pinned(memory::pinned, 9_MiB);
  const buffer pageable(memory::pageable, pinned.size());
  const buffer device(memory::device, pinned.size());
  const stream own;
  const auto how = cuferry::on(own).background().via(
      GENERATE(cuferry::route::automatic, cuferry::route::kernel));
  const graph captured(own.get(), [&] {
    const auto refused = cuda_code(cudaErrorStreamCaptureUnsupported);
    CHECK(error_from([&] { cuferry::copy_async(pageable, pinned, own).wait(); }).code() == refused);
    CHECK(error_from([&] { cuferry::copy(pinned, device, own); }).code() == refused);
    CHECK(cuferry::explain(device.data(), pinned.data(), 800, cuferry::on(own).urgent()).via ==
          cuferry::route::dma);
    CHECK(cuferry::copy_async(pinned, device, how).ready());
  });
  for (int i = 0; i < 100; ++i)
    cuferry::memcpy_async(device.data(), pageable.data(), 64_KiB, own).wait();
  for (const std::uint64_t key : {1U, 2U, 3U}) {
    fill_pattern(pinned, key);
    captured.replay();
    CHECK(holds_pattern(contents(device), key));
  }
}

TEST_CASE("a copy on the legacy stream is refused while a blocking stream is captured") {
  const auto host = pattern(1, 100);
  const buffer device(memory::device, host.size());
  const stream capturing(cudaStreamDefault);
  CHECK_NOTHROW(graph(capturing.get(), [&] {
    CHECK(error_from([&] { cuferry::copy(host, device); }).code() ==
          cuda_code(cudaErrorStreamCaptureImplicit));
  }));
}
