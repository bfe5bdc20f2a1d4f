#include <list>
#include <random>

#include "testing.hpp"

TEST_CASE("an engine takes nothing until a copy is staged, and then only what it needs") {
  const auto engine = test_engine();
  const auto how = cuferry::policy().with(engine);
  CHECK(round_trips(form::blocking, 1000, how));
  CHECK(engine.stats().direct_copies == 2);
  CHECK(engine.stats().direct_bytes == 2000);
  CHECK(engine.stats().pinned_bytes == 0);
  CHECK(engine.stats().workers == 0);

  CHECK(round_trips(form::blocking, 2_MiB, how));
  CHECK(engine.stats().staged_copies == 2);
  CHECK(engine.stats().staged_bytes == 4_MiB);
  CHECK(engine.stats().fallbacks == 0);
  CHECK(engine.stats().pinned_bytes < 17_MiB);
  CHECK(engine.stats().workers == 3);
}

TEST_CASE("prepare pins everything and starts the workers") {
  const auto engine = test_engine(20_MiB);
  engine.prepare();
  CHECK(engine.stats().pinned_bytes == 20_MiB);
  CHECK(engine.stats().workers == 3);
}

TEST_CASE("calls without an engine use the device's default one") {
  const auto copies = [](const cuferry::statistics& totals) {
    return totals.staged_copies + totals.direct_copies;
  };
  const auto before = copies(cuferry::default_engine().stats());
  CHECK(round_trips(form::async, 100));
  CHECK(copies(cuferry::default_engine(0).stats()) == before + 2);
  CHECK(cuferry::default_engine().device() == 0);
}

TEST_CASE("one stream's staging memory stays within its limit, whatever the size") {
  cuferry::config settings;
  settings.stream_staging_bytes = 16_MiB;
  const cuferry::engine engine(settings);
  CHECK(round_trips(form::async, 70_MiB, cuferry::policy().with(engine)));
  CHECK(engine.stats().pinned_bytes < 17_MiB);
}

TEST_CASE("a thousand varied sizes pin no more than the largest did") {
  const auto engine = test_engine();
  const auto how = cuferry::policy().with(engine);
  const auto host = pattern(1, 8_MiB);
  const buffer device(memory::device, host.size());
  cuferry::copy(host, device, how);
  const std::size_t pinned = engine.stats().pinned_bytes;
  std::minstd_rand random(Catch::getSeed());
  for (int i = 0; i < 1000; ++i) {
    const std::size_t bytes = 1 + random() % (host.size() >> random() % 12);
    copy_as(form::async, device.data(), host.data(), bytes, how);
  }
  CHECK(engine.stats().pinned_bytes == pinned);
}

TEST_CASE("small blocking uploads from many threads pin nothing") {
  const auto engine = test_engine();
  const auto host = pattern(2, 64_KiB);
  CHECK(all_threads(8, [&](std::size_t) {
    const stream own;
    const buffer device(memory::device, host.size());
    for (int i = 0; i < 100; ++i) {
      cuferry::memcpy(device.data(), host.data(), std::size_t{128} << i % 10,
                      cuferry::on(own).with(engine));
    }
    return holds_pattern(contents(device), 2);
  }));
  CHECK(engine.stats().pinned_bytes == 0);
}

TEST_CASE("rings shrink under pressure, so that many held streams each get one") {
  const auto engine = test_engine();
  const auto host = pattern(1, 33_MiB);
  const buffer device(memory::device, 8 * host.size());
  std::list<held_stream> streams(8);
  std::byte* next = device.data();
  for (const held_stream& held : streams) {
    cuferry::memcpy_async(next, host.data(), host.size(), cuferry::on(held).with(engine)).detach();
    next += host.size();
    CHECK(held.holding());
  }
  for (held_stream& held : streams) held.release();
  cuda_try(cudaDeviceSynchronize());
  for (const std::byte* part = device.data(); part != next; part += host.size()) {
    CHECK(holds_pattern(contents(part, host.size()), 1));
  }
  CHECK(engine.stats().fallbacks == 0);
  CHECK(engine.stats().pinned_bytes <= 256_MiB);
}

TEST_CASE("with no ring left, a call waits for its own stream and says so in stats") {
  const auto engine = test_engine(1_MiB);
  auto host = pattern(1, 256_KiB);
  const buffer device(memory::device, 3 * host.size());
  const held_stream last(50ms);
  std::list<held_stream> others(2);
  std::byte* next = device.data();
  for (const held_stream& held : others) {
    cuferry::memcpy_async(next, host.data(), host.size(), cuferry::on(held).with(engine)).detach();
    next += host.size();
  }
  enqueue_on_host(last.get(), [&] { fill_pattern(host, 2); });
  cuferry::memcpy_async(next, host.data(), host.size(), cuferry::on(last).with(engine)).wait();
  CHECK(others.front().holding());
  others.clear();
  cuda_try(cudaDeviceSynchronize());
  CHECK(holds_pattern(contents(next, host.size()), 2));
  CHECK(engine.stats().fallbacks == 1);
  CHECK(engine.stats().last_fallback == cuferry::fallback::pool_exhausted);
}

TEST_CASE("a tiny pool never lends a slot that a delayed upload still needs") {
  constexpr std::size_t bytes = 600_KiB;
  const auto engine = test_engine(1_MiB);
  std::vector<std::vector<std::byte>> hosts;
  for (std::uint64_t key = 0; key <= 64; ++key) hosts.push_back(pattern(key, bytes));
  const buffer device(memory::device, hosts.size() * bytes);
  const auto upload = [&](std::size_t i, cudaStream_t where) {
    const auto how = cuferry::on(where).with(engine);
    cuferry::memcpy_async(device.data() + i * bytes, hosts[i].data(), bytes, how).detach();
  };

  const held_stream delayed(100ms);
  upload(64, delayed.get());
  CHECK(all_threads(4, [&](std::size_t thread) {
    const stream own;
    for (std::size_t i = thread; i < 64; i += 4) upload(i, own.get());
    return true;
  }));
  cuda_try(cudaDeviceSynchronize());
  for (std::size_t i = 0; i < hosts.size(); ++i) {
    CHECK(holds_pattern(contents(device.data() + i * bytes, bytes), i));
  }
  CHECK(engine.stats().pinned_bytes <= 1_MiB);
}
