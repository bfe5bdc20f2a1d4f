// A fault here is a hang, which CTest's time limit turns into a failure.

#include <atomic>
#include <list>
#include <thread>

#include "testing.hpp"

namespace {

/// Makes the calls that wait for the device while they hold the driver's lock, or might.
void free_things() {
  for (const memory kind : {memory::device, memory::pinned, memory::registered}) {
    const buffer unrelated(kind, 64_KiB);
  }
  const buffer device(memory::device, 64_KiB);
  std::vector<std::byte> pageable(device.size());
  cuda_try(cudaMemcpy(device.data(), pageable.data(), device.size(), cudaMemcpyHostToDevice));
  cuda_try(cudaMemcpy(pageable.data(), device.data(), device.size(), cudaMemcpyDeviceToHost));
  cuda_try(cudaDeviceSynchronize());
}

class storm_of_frees {
 public:
  storm_of_frees() = default;
  storm_of_frees(const storm_of_frees&) = delete;
  storm_of_frees& operator=(const storm_of_frees&) = delete;
  ~storm_of_frees() {
    over_ = true;
    CHECK_NOTHROW(thread_.get());
  }

 private:
  std::atomic<bool> over_{false};
  std::future<void> thread_ = std::async(std::launch::async, [this] {
    while (!over_) {
      free_things();
      std::this_thread::sleep_for(200us);
    }
  });
};

void round_trips_amid_frees(std::uint64_t rounds, std::size_t bytes,
                            std::chrono::milliseconds delay, const cuferry::engine& engine) {
  const buffer host(memory::pageable, bytes);
  const buffer back(memory::pageable, bytes);
  const buffer device(memory::device, bytes);
  const stream own;
  const storm_of_frees storm;
  for (std::uint64_t round = 0; round < rounds; ++round) {
    fill_pattern(host, round);
    const hold delayed(own.get(), delay);
    cuferry::copy_async(host, device, cuferry::on(own).with(engine)).detach();
    auto download = cuferry::copy_async(device, back, cuferry::on(own).with(engine));
    free_things();
    download.wait();
    REQUIRE(holds_pattern(back, round));
  }
}

}  // namespace

TEST_CASE("gated copies finish while this thread and another free memory") {
  round_trips_amid_frees(40, 6_MiB, 5ms, test_engine(8_MiB));
}

TEST_CASE("every call finishes amid frees, on a stream of its own and on both default streams") {
  const buffer host(memory::pageable, 1_MiB);
  const buffer back(memory::pageable, host.size());
  const buffer device(memory::device, host.size());
  const stream own;
  cudaStream_t where =
      std::array{own.get(), cudaStreamLegacy, cudaStreamPerThread}.at(GENERATE(0U, 1U, 2U));
  const auto how = cuferry::on(where).with(test_engine(2_MiB));
  const storm_of_frees storm;
  std::uint64_t key = 0;
  for (const public_call& call : every_call()) {
    CAPTURE(call.name);
    fill_pattern(host, ++key);
    const hold delayed(where, 3ms);
    const auto upload = call.start(device.data(), host.data(), host.size(), how);
    auto download = call.start(back.data(), device.data(), host.size(), how);
    free_things();
    download.wait();
    REQUIRE(holds_pattern(back, key));
  }
}

TEST_CASE("more busy streams than rings finish amid frees") {
  constexpr std::size_t bytes = 64_KiB;
  const auto engine = test_engine(GENERATE(1_MiB, 256_MiB));
  const auto host = pattern(1, 140 * bytes);
  const buffer device(memory::device, host.size());
  const bool with_storm = GENERATE(false, true);
  std::optional<storm_of_frees> storm;
  if (with_storm) storm.emplace();
  // Blocking streams all follow the legacy one.
  std::list<stream> streams;
  for (std::size_t at = 0; at < host.size(); at += bytes) streams.emplace_back(cudaStreamDefault);
  // On a slow machine the hold can end before the rings have run out, so then a longer one follows.
  for (const auto delay : {300ms, 2000ms, 10'000ms}) {
    const hold delayed(cudaStreamLegacy, delay);
    std::size_t at = 0;
    for (const stream& each : streams) {
      cuferry::memcpy_async(device.data() + at, &host[at], bytes, cuferry::on(each).with(engine))
          .detach();
      at += bytes;
    }
    free_things();
    CHECK(holds_pattern(contents(device), 1));
    // The storm waits for the hold while it keeps other calls out, and the streams are idle by
    // then.
    if (with_storm || engine.stats().fallbacks > 0) return;
  }
  FAIL("the rings never ran out");
}

TEST_CASE("batches and strided copies finish amid frees, with more parts than the queue holds") {
  constexpr std::size_t count = 3000;
  const buffer host(GENERATE(memory::pageable, memory::pinned), count * 256);
  const buffer device(memory::device, 2 * host.size());
  std::vector<std::byte> back(host.size());
  std::vector<cuferry::segment> pieces(count);
  for (std::size_t i = 0; i < count; ++i) {
    pieces[i] = {device.data() + i * 512, host.data() + i * 256, 256};
  }
  const stream own(cudaStreamDefault);
  cudaStream_t where = GENERATE(false, true) ? own.get() : cudaStreamLegacy;
  const routed way(GENERATE(routing::automatic, routing::dma),
                   cuferry::on(where).with(test_engine(1_MiB)));
  const storm_of_frees storm;
  for (std::uint64_t round = 0; round < 2; ++round) {
    fill_pattern(host, round);
    const hold delayed(where, 5ms);
    cuferry::memcpy_batch_async(pieces, way.how).detach();
    auto download =
        cuferry::memcpy_2d_async(back.data(), 256, device.data(), 512, 256, count, way.how);
    free_things();
    download.wait();
    REQUIRE(holds_pattern(back, round));
  }
}

// Hidden, because it takes minutes.
TEST_CASE("a thousand large gated copies finish amid frees", "[.soak]") {
  round_trips_amid_frees(1000, 256_MiB, 50ms, cuferry::default_engine());
}

TEST_CASE("a copy with more chunks than the stream's queue holds finishes amid frees") {
  round_trips_amid_frees(2, 48_MiB, 50ms, test_engine(1_MiB, 1));
}

TEST_CASE("a pool grows for many threads while another frees memory") {
  const auto engine = test_engine();
  const storm_of_frees storm;
  CHECK(all_threads(8, [&](std::size_t thread) {
    const auto host = pattern(thread, 3_MiB);
    const buffer device(memory::device, host.size());
    const stream own;
    for (int i = 1249; i >= 0; --i) {
      const std::size_t bytes = host.size() >> (i % 250 == 0 ? 0 : 10);
      cuferry::memcpy_async(device.data(), host.data(), bytes, cuferry::on(own).with(engine))
          .detach();
    }
    cuda_try(cudaStreamSynchronize(own.get()));
    return holds_pattern(contents(device), thread);
  }));
}
