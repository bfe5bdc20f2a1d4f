// Times are only bounded by the waits that a test makes, never by a speed.

#include <cuda/std/span>

#include <chrono>
#include <list>
#include <thread>

#include "testing.hpp"

namespace {

using wall_clock = std::chrono::steady_clock;

}  // namespace

TEST_CASE("a report gives the bytes and the route, and a time within the caller's own") {
  const memory kind = GENERATE(memory::pageable, memory::pinned);
  const auto via = GENERATE(cuferry::route::dma, cuferry::route::kernel);
  const bool upload = GENERATE(true, false);
  const buffer host(kind, GENERATE(as<std::size_t>{}, 100, 9_MiB));
  const buffer device(memory::device, host.size());
  const stream own(GENERATE(as<unsigned>{}, cudaStreamDefault, cudaStreamNonBlocking));
  const hold busy(own.get(), 20ms);
  const auto start = wall_clock::now();
  auto copy = cuferry::copy_async(upload ? host : device, upload ? device : host,
                                  cuferry::on(own).via(via).timed());
  const cuferry::transfer_report report = copy.report();
  const auto taken = wall_clock::now() - start;

  CHECK(report.bytes == host.size());
  CHECK(report.via == via);
  CHECK(report.staged == (kind == memory::pageable));
  CHECK(report.fell_back == cuferry::fallback::none);
  CHECK(report.time.get() > 0s);
  CHECK(report.time.get() <= taken);
  CHECK(report.bytes_per_second() == static_cast<double>(host.size()) / report.time.count());
  CHECK(copy.report().time.count() == report.time.count());
}

TEST_CASE("the time leaves out earlier work, later work, and how late the caller looks") {
  const auto from = GENERATE(memory::pageable, memory::pinned, memory::device);
  const auto to = GENERATE(memory::pageable, memory::device);
  CAPTURE(from, to);
  const buffer src(from, 1_MiB);
  const buffer dst(to, src.size());
  const auto how = cuferry::on(cudaStreamPerThread).with(test_engine()).timed();
  cuferry::copy_async(src, dst, how).wait();

  const hold earlier(cudaStreamPerThread, 150ms);
  auto copy = cuferry::copy_async(src, dst, how);
  const hold later(cudaStreamPerThread, 150ms);
  cuda_try(cudaStreamSynchronize(cudaStreamPerThread));
  std::this_thread::sleep_for(100ms);
  copy.wait();
  CHECK(copy.report().time.get() > 0s);
  CHECK(copy.report().time.get() < 100ms);
}

TEST_CASE("the time leaves out a late look while other streams hold every hardware queue") {
  const buffer host(GENERATE(memory::pageable, memory::pinned),
                    GENERATE(as<std::size_t>{}, 100_KiB, 1_MiB));
  const buffer device(memory::device, host.size());
  const stream own;
  const auto how = cuferry::on(own).with(test_engine()).timed();
  cuferry::copy_async(device, host, how).wait();
  std::list<held_stream> others;
  for (int i = 0; i < 16; ++i) others.emplace_back(500ms);

  const auto called = wall_clock::now();
  auto copy = cuferry::copy_async(device, host, how);
  cuda_try(cudaStreamSynchronize(own.get()));
  const auto taken = wall_clock::now() - called;
  std::this_thread::sleep_for(20ms);
  CHECK(copy.report().time.get() > 0s);
  CHECK(copy.report().time.get() <= taken);
}

TEST_CASE("a batch reports the sum of its pieces, and the route of most of them") {
  const buffer pinned(memory::pinned, 4_MiB);
  const buffer pageable(memory::pageable, 1_KiB);
  const buffer device(memory::device, 5_MiB);
  const stream own;
  const auto report = cuferry::memcpy_batch_async({{device.data(), pinned.data(), 4_MiB},
                                                   {pageable.data(), device.data() + 4_MiB, 1000}},
                                                  cuferry::on(own).timed())
                          .report();
  CHECK(report.bytes == 4_MiB + 1000);
  CHECK_FALSE(report.staged);
  CHECK(report.via == cuferry::route::dma);
  CHECK(report.time.get() > 0s);
}

TEST_CASE("strided copies report no padding") {
  const buffer host(memory::pageable, 1_MiB);
  const buffer device(memory::device, host.size());
  auto rows = cuferry::memcpy_2d_async(device.data(), 1024, host.data(), 512, 10, 1000, {});
  CHECK(rows.report().bytes == 10'000);
}

TEST_CASE("a save reports its bytes, and a time without the wait for its stream") {
  const scratch_directory directory;
  const buffer device = device_pattern(1, 2_MiB);
  const held_stream delayed(600ms);
  cuferry::file_options unsynced;
  unsynced.sync = false;
  const auto report = cuferry::write_file_async(directory / "saved", device.data(), device.size(),
                                                cuferry::on(delayed).timed(), unsynced)
                          .report();
  CHECK(report.bytes == device.size());
  CHECK(report.time.get() > 0s);
  CHECK(report.time.get() < 500ms);
}

TEST_CASE("an untimed transfer has no time to tell, and an empty or detached one nothing at all") {
  const buffer host(memory::pageable, 1_MiB);
  const buffer device(memory::device, host.size());
  const auto untimed = cuferry::copy_async(host, device, {}).report();
  CHECK(untimed.bytes == 1_MiB);
  CHECK_FALSE(untimed.time.measured());
  CHECK_THROWS_WITH(untimed.time.count(), ContainsSubstring(".timed()"));
  CHECK_THROWS_WITH(std::chrono::duration<double>(untimed.time), ContainsSubstring(".timed()"));
  CHECK_THROWS_WITH(untimed.bytes_per_second(), ContainsSubstring(".timed()"));
  auto saved = cuferry::write_file_async("/dev/null", device.data(), device.size(), {});
  CHECK_THROWS_WITH(saved.report().time.count(), ContainsSubstring(".timed()"));

  CHECK(cuferry::transfer().report().bytes == 0);
  auto detached = cuferry::copy_async(host, device, {});
  detached.detach();
  CHECK(detached.report().bytes == 0);
  cuda_try(cudaStreamSynchronize(nullptr));
}
