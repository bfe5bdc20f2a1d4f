// The `_async` copies that are done during the call: on an idle stream, or under `read_now`.

#include <list>

#include "testing.hpp"

TEST_CASE("a small async copy on an idle stream needs no worker") {
  const auto engine = test_engine();
  const stream own;
  cudaStream_t where = GENERATE(false, true) ? own.get() : cudaStreamLegacy;
  cuda_try(cudaDeviceSynchronize());
  for (const std::size_t bytes : {std::size_t{1}, 4_KiB, 300_KiB}) {
    CHECK(round_trips(form::async, bytes, cuferry::on(where).with(engine)));
  }
  CHECK(engine.stats().workers == 0);
  CHECK(engine.stats().direct_copies == 6);
}

TEST_CASE("a download that is staged during its call is whole for a stream sync alone") {
  const buffer device = device_pattern(1, 1_MiB + 3);
  std::vector<std::byte> host(device.size());
  const auto engine = test_engine();
  const stream own;
  cuferry::copy_async(device, host, cuferry::on(own).with(engine)).detach();
  cuda_try(cudaStreamSynchronize(own.get()));
  CHECK(holds_pattern(host, 1));
  CHECK(engine.stats().staged_copies == 1);
}

TEST_CASE("under read_now, every call is done with its source on return") {
  const std::size_t bytes = GENERATE(as<std::size_t>{}, 4_KiB, 1_MiB, 5_MiB);
  const bool busy = GENERATE(false, true);
  const buffer host(memory::pageable, bytes);
  const buffer device(memory::device, bytes);
  const stream own;
  const auto how = cuferry::on(own).with(test_engine(2_MiB)).read_now();
  std::uint64_t key = 0;
  for (const public_call& call : every_call()) {
    CAPTURE(call.name, bytes, busy);
    fill_pattern(host, ++key);
    std::optional<hold> delay;
    if (busy) delay.emplace(own.get(), 5ms);
    auto upload = call.start(device.data(), host.data(), bytes, how);
    fill_pattern(host, 0);
    upload.wait();
    CHECK(holds_pattern(contents(device), key));
  }
}

TEST_CASE("under read_now, a small upload doesn't wait for its stream") {
  auto host = pattern(1, GENERATE(as<std::size_t>{}, 256, 1_MiB));
  const buffer device(memory::device, host.size());
  const auto engine = test_engine();
  held_stream held;
  // A pending download into other memory is no reason to wait.
  const buffer other = device_pattern(3, 4_KiB);
  std::vector<std::byte> elsewhere(other.size());
  const auto download = cuferry::copy_async(other, elsewhere, cuferry::on(held).with(engine));
  auto upload = cuferry::copy_async(host, device, cuferry::on(held).with(engine).read_now());
  fill_pattern(host, 2);
  CHECK(held.holding());
  CHECK_FALSE(upload.ready());
  held.release();
  upload.wait();
  CHECK(holds_pattern(contents(device), 1));
}

TEST_CASE("under read_now, an upload still sees an earlier download, as it would in CUDA") {
  const buffer from = device_pattern(2, 4_KiB);
  const buffer to(memory::device, from.size());
  auto host = pattern(1, from.size());
  const auto engine = test_engine();
  const held_stream delayed(20ms);
  const auto download = cuferry::copy_async(from, host, cuferry::on(delayed).with(engine));
  // The upload may well use another engine.
  const auto how = cuferry::on(delayed).with(GENERATE(false, true) ? engine : test_engine());
  cuferry::copy_async(host, to, how.read_now()).wait();
  CHECK(holds_pattern(contents(to), 2));
}

TEST_CASE("a hundred held streams each take a small copy without blocking") {
  const auto engine = test_engine();
  const auto host = pattern(1, 100 * 1_KiB);
  const buffer device(memory::device, host.size());
  // Blocking streams all follow the legacy one.
  std::list<stream> streams;
  for (int i = 0; i < 100; ++i) streams.emplace_back(cudaStreamDefault);
  hold held(cudaStreamLegacy);
  std::size_t at = 0;
  for (const stream& each : streams) {
    cuferry::memcpy_async(device.data() + at, &host[at], 1_KiB, cuferry::on(each).with(engine))
        .detach();
    at += 1_KiB;
  }
  CHECK(held.holding());
  held.release();
  cuda_try(cudaDeviceSynchronize());
  CHECK(holds_pattern(contents(device), 1));
}

TEST_CASE("managed memory is staged, in stream order, flat and in a batch") {
  const bool batch = GENERATE(false, true);
  const buffer managed(memory::managed, 4_MiB);
  auto host = pattern(1, managed.size());
  std::vector<std::byte> back(host.size());
  const auto engine = test_engine();
  held_stream held;
  const auto how = cuferry::on(held).with(engine);
  const auto start = [&](std::byte* dst, const std::byte* src) {
    if (!batch) return cuferry::memcpy_async(dst, src, 4_MiB, how);
    return cuferry::memcpy_batch_async({{dst + 2_MiB, src + 2_MiB, 2_MiB}, {dst, src, 2_MiB}}, how);
  };
  const auto upload = start(managed.data(), host.data());
  auto download = start(back.data(), managed.data());
  CHECK(held.holding());
  fill_pattern(host, 2);
  held.release();
  download.wait();
  CHECK(holds_pattern(back, 2));
  CHECK(engine.stats().staged_copies == 2);
}

TEST_CASE("a low-latency engine shares even small copies among its workers") {
  cuferry::config settings;
  settings.workers = 1;
  settings.low_latency = true;
  const cuferry::engine engine(settings);
  for (const std::size_t bytes : {64_KiB, 300_KiB + 1, 9_MiB}) {
    CHECK(round_trips(form::blocking, bytes, cuferry::policy().with(engine)));
  }
  CHECK(engine.stats().staged_copies == 6);
}

TEST_CASE("small blocking uploads of every size arrive, from several threads at once") {
  CHECK(all_threads(3, [](std::size_t thread) {
    const stream own;
    bool right = true;
    for (std::size_t bytes = 47_KiB + thread; bytes < 66_KiB; bytes += 3_KiB) {
      right = right && round_trips(form::blocking, bytes, thread == 0 ? nullptr : own.get());
    }
    return right;
  }));
}
