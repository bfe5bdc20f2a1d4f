// A reported time is only compared with a span that the test has measured around it, so no test
// here depends on the speed of the machine.

#include <cuda/std/span>

#include <chrono>
#include <future>
#include <list>
#include <thread>
#include <vector>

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
  CHECK(copy.report().time.count() == report.time.count());
}

TEST_CASE("a report's rate is in bytes per second") {
  cuferry::transfer_report report;
  report.bytes = 1000;
  report.time = cuferry::transfer_time(250ms);
  CHECK(report.bytes_per_second() == 4000);
}

TEST_CASE("the time leaves out earlier work, later work, and how late the caller looks") {
  const auto from = GENERATE(memory::pageable, memory::pinned, memory::device);
  const auto to = GENERATE(memory::pageable, memory::device);
  CAPTURE(from, to);
  const buffer src(from, 1_MiB);
  const buffer dst(to, src.size());
  const auto how = cuferry::on(cudaStreamPerThread).with(test_engine()).timed();
  cuferry::copy_async(src, dst, how).wait();

  // Another thread releases the stream, because a copy within the host waits for it in the call.
  hold earlier(cudaStreamPerThread);
  auto released = std::async(std::launch::async, [&] {
    std::this_thread::sleep_for(100ms);
    const auto now = wall_clock::now();
    earlier.release();
    return now;
  });
  auto copy = cuferry::copy_async(src, dst, how);
  std::promise<wall_clock::time_point> finished;
  enqueue_on_host(cudaStreamPerThread, [&] { finished.set_value(wall_clock::now()); });
  const hold later(cudaStreamPerThread, 200ms);
  cuda_try(cudaStreamSynchronize(cudaStreamPerThread));
  std::this_thread::sleep_for(100ms);
  copy.wait();
  CHECK(copy.report().time.get() > 0s);
  CHECK(copy.report().time.get() <= finished.get_future().get() - released.get());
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

TEST_CASE("a batch reports the sum of its pieces, and the route of its largest part") {
  // The pinned piece is large, so it goes by DMA. The small pageable pieces are scattered on the
  // device, so they are staged and go by a kernel.
  constexpr std::size_t small_count = 1000;
  constexpr std::size_t small_bytes = 2_KiB;
  const bool pinned_is_largest = GENERATE(true, false);
  CAPTURE(pinned_is_largest);
  const buffer pinned(memory::pinned, pinned_is_largest ? 4_MiB : 1_MiB);
  const buffer pageable(memory::pageable, small_count * small_bytes);
  const buffer device(memory::device, 2 * pageable.size() + pinned.size());
  std::vector<cuferry::segment> pieces{
      {pinned.data(), device.data() + 2 * pageable.size(), pinned.size()}};
  for (std::size_t at = 0; at < pageable.size(); at += small_bytes) {
    pieces.push_back({device.data() + 2 * at, pageable.data() + at, small_bytes});
  }
  const stream own;
  const auto report =
      cuferry::memcpy_batch_async(pieces, cuferry::on(own).with(test_engine()).timed()).report();
  CHECK(report.bytes == pinned.size() + pageable.size());
  CHECK(report.staged == !pinned_is_largest);
  CHECK(report.via == (pinned_is_largest ? cuferry::route::dma : cuferry::route::kernel));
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
  held_stream delayed;
  cuferry::file_options unsynced;
  unsynced.sync = false;
  auto save = cuferry::write_file_async(directory / "saved", device.data(), device.size(),
                                        cuferry::on(delayed).timed(), unsynced);
  std::this_thread::sleep_for(100ms);
  const auto released = wall_clock::now();
  delayed.release();
  const auto report = save.report();
  const auto taken = wall_clock::now() - released;
  CHECK(report.bytes == device.size());
  CHECK(report.time.get() > 0s);
  CHECK(report.time.get() <= taken);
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
