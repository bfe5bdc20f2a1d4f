#include <thread>
#include <utility>

#include "testing.hpp"

TEST_CASE("a transfer is ready only once its stream has got to it") {
  const buffer host(GENERATE(memory::pageable, memory::pinned), 2_MiB);
  const buffer device = device_pattern(1, host.size());
  held_stream held;
  auto download = cuferry::copy_async(device, host, held.get());
  CHECK_FALSE(download.ready());
  CHECK_FALSE(download.wait_for(0s));
  CHECK_FALSE(download.wait_for(5ms));
  held.release();
  CHECK(download.wait_for(std::chrono::hours::max()));
  CHECK(download.ready());
  CHECK(holds_pattern(host, 1));
}

TEST_CASE("polling alone sees a transfer through") {
  const auto host = pattern(1, 20_MiB);
  const buffer device(memory::device, host.size());
  const auto upload = cuferry::copy_async(host, device, {});
  while (!upload.ready()) std::this_thread::sleep_for(1ms);
  CHECK(holds_pattern(contents(device), 1));
}

TEST_CASE("wait doesn't wait for later work on the stream") {
  const buffer host(GENERATE(memory::pageable, memory::pinned), 2_MiB);
  const buffer device = device_pattern(1, host.size());
  const stream own;
  auto download = cuferry::copy_async(device, host, own);
  const hold later(own.get());
  download.wait();
  CHECK(later.holding());
  CHECK(holds_pattern(host, 1));
}

TEST_CASE("overwriting a handle waits for its transfer, and moving it doesn't") {
  const buffer device = device_pattern(1, 2_MiB);
  std::vector<std::byte> host(device.size());
  const held_stream delayed(200ms);
  auto first = cuferry::copy_async(device, host, delayed.get());
  cuferry::transfer second = std::move(first);
  CHECK(first.ready());  // NOLINT(bugprone-use-after-move, clang-analyzer-cplusplus.Move)
  second = {};
  CHECK(holds_pattern(host, 1));
}

TEST_CASE("an empty handle is complete") {
  cuferry::transfer empty;
  CHECK(empty.ready());
  CHECK(empty.wait_for(0s));
  CHECK_NOTHROW(empty.wait());
  CHECK_NOTHROW(empty.detach());
}

TEST_CASE("a transfer outlives its stream and its engine, and another thread can wait for it") {
  const buffer device = device_pattern(1, 8_MiB);
  std::vector<std::byte> host(device.size());
  std::optional<stream> own(std::in_place);
  const hold delay(own->get(), 20ms);
  auto download = cuferry::copy_async(device, host, cuferry::on(*own).with(test_engine()));
  own.reset();
  std::async(std::launch::async, [&] { download.wait(); }).get();
  CHECK(holds_pattern(host, 1));
}

TEST_CASE("an engine's end waits for its detached transfers") {
  const buffer device = device_pattern(1, 8_MiB);
  std::vector<std::byte> host(device.size());
  const held_stream delayed(50ms);
  cuferry::copy_async(device, host, cuferry::on(delayed).with(test_engine())).detach();
  CHECK(holds_pattern(host, 1));
}
