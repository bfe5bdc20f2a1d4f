#include <thread>

#include "testing.hpp"

namespace {

auto sizes() { return Catch::Generators::values<std::size_t>({1, 4_KiB, 1146880, 40_MiB}); }

}  // namespace

TEST_CASE("an upload reads its source only after earlier work on the stream") {
  const std::size_t bytes = GENERATE(sizes());
  auto host = pattern(1, bytes);
  const buffer device(memory::device, bytes);
  held_stream held;
  auto upload = cuferry::copy_async(host, device, held.get());
  CHECK(held.holding());
  std::this_thread::sleep_for(5ms);
  fill_pattern(host, 2);
  held.release();
  upload.wait();
  CHECK(holds_pattern(contents(device), 2));
}

TEST_CASE("a blocking copy sees what an earlier host function wrote") {
  const std::size_t bytes = GENERATE(as<std::size_t>{}, 1, 100_KiB, 1146880);
  const buffer host(GENERATE(memory::pageable, memory::pinned), bytes);
  const buffer dst(GENERATE(memory::device, memory::pinned, memory::pageable, memory::managed),
                   bytes);
  const stream own;
  cudaStream_t where = GENERATE(false, true) ? own.get() : cudaStreamLegacy;
  const hold delay(where, 20ms);
  enqueue_on_host(where, [&] { fill_pattern(host, 2); });
  cuferry::copy(host, dst, where);
  CHECK(holds_pattern(contents(dst), 2));
}

TEST_CASE("a blocking download is complete on return") {
  const std::size_t bytes = GENERATE(sizes());
  const buffer later = device_pattern(15, bytes);
  const buffer device = device_pattern(1, bytes);
  std::vector<std::byte> host(bytes);
  const held_stream delayed(20ms);
  cuda_try(cudaMemcpyAsync(device.data(), later.data(), bytes, cudaMemcpyDefault, delayed.get()));
  cuferry::copy(device, host, delayed.get());
  CHECK(holds_pattern(host, 15));
}

TEST_CASE("a stream sync alone, or later work, sees the whole of a download") {
  const std::size_t bytes = GENERATE(sizes());
  const buffer device = device_pattern(15, bytes);
  auto host = pattern(1, bytes);
  held_stream held;
  cuferry::copy_async(device, host, held.get()).detach();
  CHECK(holds_pattern(host, 1));

  bool complete = false;
  const bool by_later_work = GENERATE(false, true);
  if (by_later_work) enqueue_on_host(held.get(), [&] { complete = holds_pattern(host, 15); });
  held.release();
  cuda_try(cudaStreamSynchronize(held.get()));
  CHECK((by_later_work ? complete : holds_pattern(host, 15)));
}

TEST_CASE("an upload keeps its place among stream-ordered allocations") {
  const std::size_t bytes = GENERATE(as<std::size_t>{}, 4_KiB, 256_KiB, 1146880, 64_MiB);
  const auto host = pattern(17, bytes);
  const buffer witness(memory::device, bytes);
  const auto engine = test_engine();
  const held_stream delayed(20ms);
  void* device = nullptr;
  cuda_try(cudaMallocAsync(&device, bytes, delayed.get()));
  cuda_try(cudaMemsetAsync(device, 0xff, bytes, delayed.get()));
  auto upload =
      cuferry::memcpy_async(device, host.data(), bytes, cuferry::on(delayed).with(engine));
  cuda_try(cudaMemcpyAsync(witness.data(), device, bytes, cudaMemcpyDefault, delayed.get()));
  cuda_try(cudaFreeAsync(device, delayed.get()));
  cuda_try(cudaStreamSynchronize(delayed.get()));
  CHECK(holds_pattern(contents(witness), 17));
  CHECK(engine.stats().staged_copies == 1);
}

TEST_CASE("a source may go as soon as a blocking call or a discarded handle returns") {
  const std::size_t bytes = GENERATE(as<std::size_t>{}, 64, 100_KiB, 16_MiB);
  const bool discard = GENERATE(false, true);
  const buffer device(memory::device, bytes);
  const auto engine = test_engine(8_MiB);
  const held_stream delayed(20ms);
  const auto how = cuferry::on(delayed).with(engine);
  {
    auto host = pattern(18, bytes);
    if (discard) {
      static_cast<void>(cuferry::copy_async(host, device, how));
    } else {
      cuferry::copy(host, device, how);
    }
    fill_pattern(host, 0);
  }
  CHECK(holds_pattern(contents(device), 18));
}

TEST_CASE("a chain of copies behind a held stream is enqueued without waiting, and runs in order") {
  const bool timed = GENERATE(true, false);
  const std::size_t links = timed ? 115 : 230;  // Just within the documented depth.
  const std::size_t bytes = 10_KiB;
  const buffer device(memory::device, links * bytes);
  std::vector<std::vector<std::byte>> hosts(links + 1, pattern(0, bytes));
  fill_pattern(hosts[0], 5);
  held_stream held;
  const auto how = timed ? cuferry::on(held).timed() : cuferry::on(held);
  for (std::size_t i = 0; i < links; ++i) {
    std::byte* const between = device.data() + i * bytes;
    cuferry::memcpy_async(between, hosts[i].data(), bytes, how).detach();
    cuferry::memcpy_async(hosts[i + 1].data(), between, bytes, how).detach();
  }
  CHECK(held.holding());
  held.release();
  cuda_try(cudaStreamSynchronize(held.get()));
  CHECK(holds_pattern(hosts.back(), 5));
}

TEST_CASE("a copy between pinned buffers follows its stream") {
  const buffer from(memory::pinned, 4_KiB);
  const buffer to(memory::pinned, from.size());
  const held_stream delayed(20ms);
  enqueue_on_host(delayed.get(), [&] { fill_pattern(from, 2); });
  cuferry::copy_async(from, to, delayed.get()).wait();
  CHECK(holds_pattern(to, 2));
}

TEST_CASE("a call beyond the queue depth waits for its own stream, and holds up no other thread") {
  const auto host = pattern(1, 48_MiB);
  const buffer device(memory::device, host.size());
  const buffer other = device_pattern(2, 100);
  const auto engine = test_engine(1_MiB);
  held_stream held;
  auto upload = std::async(std::launch::async, [&] {
    cuferry::copy_async(host, device, cuferry::on(held).with(engine)).wait();
  });
  std::this_thread::sleep_for(100ms);
  CHECK(holds_pattern(contents(other), 2));
  CHECK(held.holding());
  held.release();
  upload.get();
  CHECK(holds_pattern(contents(device), 1));
}

TEST_CASE("a held stream holds up no other") {
  const auto host = pattern(1, 8_MiB);
  const buffer stuck(memory::device, host.size());
  const buffer free(memory::device, host.size());
  const auto engine = test_engine(64_MiB, 1);
  const stream other;
  held_stream held;
  auto waiting = cuferry::copy_async(host, stuck, cuferry::on(held).with(engine));
  cuferry::copy_async(host, free, cuferry::on(other).with(engine)).detach();
  cuda_try(cudaStreamSynchronize(other.get()));
  CHECK(held.holding());
  held.release();
  waiting.wait();
  CHECK(holds_pattern(contents(stuck), 1));
  CHECK(holds_pattern(contents(free), 1));
}

TEST_CASE("a copy on a blocking stream follows the legacy stream's work, and the other way round") {
  const std::size_t bytes = GENERATE(as<std::size_t>{}, 100, 2_MiB);
  const auto call = GENERATE(form::blocking, form::async);
  const bool legacy_first = GENERATE(false, true);
  CAPTURE(bytes, call, legacy_first);
  const buffer from = device_pattern(2, bytes);
  const buffer to(memory::device, bytes);
  auto host = pattern(1, bytes);
  const stream blocking(cudaStreamDefault);
  cudaStream_t first = legacy_first ? cudaStreamLegacy : blocking.get();

  const hold delay(first, 20ms);
  const auto download = cuferry::copy_async(from, host, first);
  copy_as(call, to.data(), host.data(), bytes, legacy_first ? blocking.get() : cudaStreamLegacy);
  CHECK(holds_pattern(contents(to), 2));
}

TEST_CASE("each thread's default stream has a ring of its own") {
  const auto host = pattern(1, 4_MiB);
  const buffer mine(memory::device, host.size());
  const buffer theirs(memory::device, host.size());
  hold held(cudaStreamPerThread);
  auto waiting = cuferry::copy_async(host, mine, cudaStreamPerThread);
  std::thread([&] { cuferry::copy_async(host, theirs, cudaStreamPerThread).wait(); }).join();
  CHECK(held.holding());
  held.release();
  waiting.wait();
  CHECK(holds_pattern(contents(mine), 1));
  CHECK(holds_pattern(contents(theirs), 1));
}

TEST_CASE("a small pinned upload on an idle stream follows the streams that it is ordered with") {
  const auto call = GENERATE(form::blocking, form::async);
  const std::size_t bytes = GENERATE(1000U, 20'000U);
  const stream own(cudaStreamDefault);
  cudaStream_t earlier = cudaStreamLegacy;
  cudaStream_t where = GENERATE(false, true) ? own.get() : cudaStreamPerThread;
  if (GENERATE(false, true)) std::swap(earlier, where);
  const buffer produced = device_pattern(2, bytes);
  const buffer host(memory::pinned, bytes);
  const buffer device(memory::device, bytes);
  fill_pattern(host, 1);
  const hold delay(earlier, 10ms);
  cuferry::copy_async(produced, host, earlier).detach();
  copy_as(call, device.data(), host.data(), bytes, where);
  CHECK(holds_pattern(contents(device), 2));
}

TEST_CASE("work on any stream sees a blocking upload at once") {
  const std::size_t bytes = GENERATE(as<std::size_t>{}, 4_KiB, 256_KiB, 1146880, 16_MiB);
  const buffer device(memory::device, bytes);
  const buffer tail(memory::pinned, 1_KiB);
  const stream other;
  const std::array hosts{pattern(1, bytes), pattern(2, bytes)};
  for (std::size_t round = 0; round < 20; ++round) {
    const auto& host = hosts.at(round % 2);
    cuferry::copy(host, device);
    cuferry::memcpy(tail.data(), device.data() + bytes - 1_KiB, 1_KiB,
                    cuferry::on(other).via(cuferry::route::kernel));
    REQUIRE(std::memcmp(tail.data(), &host[bytes - 1_KiB], 1_KiB) == 0);
  }
}

TEST_CASE("a batch of more parts than the queue holds waits for its stream, not in the driver") {
  const buffer host(memory::pinned, std::size_t{48} * 700);
  const buffer device(memory::device, host.size());
  const buffer other = device_pattern(2, 100);
  // Three classes, of which each alone would fit.
  std::vector<cuferry::segment> pieces;
  for (std::size_t at = 0; at < host.size(); at += 48) {
    pieces.push_back({device.data() + at, host.data() + at, 8});
    pieces.push_back({host.data() + at + 16, device.data() + at + 16, 8});
    pieces.push_back({device.data() + at + 32, other.data(), 8});
  }
  hold held(cudaStreamLegacy);
  auto batch = std::async(std::launch::async, [&] {
    cuferry::memcpy_batch_async(pieces, cuferry::policy().via(cuferry::route::dma)).wait();
  });
  std::this_thread::sleep_for(100ms);
  CHECK(holds_pattern(contents(other), 2));
  CHECK(held.holding());
  held.release();
  batch.get();
}
