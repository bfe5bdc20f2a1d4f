// Graphs that hold copies of pageable memory.

#include <cuferry/detail/engine/state.hpp>

#include <array>
#include <cstddef>
#include <cstdint>
#include <list>
#include <optional>
#include <thread>

#include "engine_state.hpp"
#include "testing.hpp"

namespace {

/// Memory that goes up to the device and down to other memory.
struct round_trip {
  explicit round_trip(std::size_t bytes)
      : there(memory::pageable, bytes),
        device(memory::device, bytes),
        back(memory::pageable, bytes) {}

  void enqueue(const cuferry::policy& how) const {
    cuferry::plan upload;
    upload.add(there, device);
    upload.run_async(how).wait();
    cuferry::copy_async(device, back, how).wait();
  }

  buffer there;
  buffer device;
  buffer back;
};

/// CUDA tells of a graph's end some time after the graph is destroyed.
bool gets_its_rings_back(const cuferry::engine& engine) {
  for (int look = 0; look < 5000 && !state_of(engine)->rings.idle(); ++look) {
    std::this_thread::sleep_for(1ms);
  }
  return state_of(engine)->rings.idle() && state_of(engine)->rings.pool().leased() == 0;
}

}  // namespace

TEST_CASE("a graph moves what the memory holds when a replay gets there, on any stream") {
  const round_trip copies(GENERATE(as<std::size_t>{}, 100, 700_KiB, 1_MiB + 1, 5_MiB + 3));
  const stream own;
  // The engine and the plan are gone before the first replay.
  const graph captured(own.get(), [&, engine = test_engine(8_MiB)] {
    copies.enqueue(cuferry::on(own).with(engine));
  });
  for (std::uint64_t key = 1; key < 5; ++key) {
    held_stream other;
    captured.launch(other.get());
    fill_pattern(copies.there, key);
    CHECK(other.holding());
    other.release();
    cuda_try(cudaStreamSynchronize(other.get()));
    CHECK(holds_pattern(copies.back, key));
  }
}

TEST_CASE("graphs, their second executables and other transfers all run at once") {
  const auto engine = test_engine(16_MiB);
  const round_trip first(3_MiB);
  const round_trip second(2_MiB);
  const stream own;
  const graph one(own.get(), [&] { first.enqueue(cuferry::on(own).with(engine)); });
  const graph other(own.get(), [&] { second.enqueue(cuferry::on(own).with(engine)); });
  const graph twin = one;  // NOLINT(performance-unnecessary-copy-initialization)
  fill_pattern(first.there, 1);
  fill_pattern(second.there, 2);
  CHECK(all_threads(4, [&](std::size_t thread) {
    const stream used;
    bool well = true;
    for (int round = 0; round < 10; ++round) {
      if (thread < 3) std::array{&one, &other, &twin}.at(thread)->launch(used.get());
      if (thread == 3)
        well = well && round_trips(form::async, 3_MiB, cuferry::on(used).with(engine));
    }
    return cudaStreamSynchronize(used.get()) == cudaSuccess && well;
  }));
  CHECK(holds_pattern(first.back, 1));
  CHECK(holds_pattern(second.back, 2));
}

TEST_CASE("a graph holds a bounded ring, leaves the workers idle, and gives the ring back") {
  const auto engine = test_engine(8_MiB);
  const round_trip copies(6_MiB);
  const stream own;
  std::optional<graph> captured;
  captured.emplace(own.get(), [&] {
    for (int i = 0; i < 3; ++i) copies.enqueue(cuferry::on(own).with(engine));
  });
  captured->replay();
  CHECK(state_of(engine)->rings.pool().leased() <= 2_MiB);
  captured->replay();
  std::this_thread::sleep_for(50ms);
  CHECK(state_of(engine)->host->workers.pending() == 0);

  // It may go while it runs.
  fill_pattern(copies.there, 1);
  captured->launch(own.get());
  captured.reset();
  cuda_try(cudaStreamSynchronize(own.get()));
  CHECK(holds_pattern(copies.back, 1));
  CHECK(gets_its_rings_back(engine));
  CHECK(round_trips(form::async, 6_MiB, cuferry::on(own).with(engine)));
}

TEST_CASE("graphs replay right up to their limit, one more is refused, and streams still stage") {
  const auto engine = test_engine(64_MiB);
  const round_trip copies(1_MiB);
  const stream own;
  const auto how = cuferry::on(own).with(engine);
  std::list<graph> graphs;
  while (graphs.size() < cuferry::detail::tuning::max_graph_rings) {
    graphs.emplace_back(own.get(), [&] { copies.enqueue(how); });
  }
  const graph refused(own.get(), [&] {
    CHECK_THAT(error_from([&] { copies.enqueue(how); }).what(),
               ContainsSubstring("one more graph"));
  });
  std::uint64_t key = 0;
  for (const graph& each : graphs) {
    fill_pattern(copies.there, ++key);
    each.replay();
    REQUIRE(holds_pattern(copies.back, key));
  }
  CHECK(round_trips(form::async, 6_MiB, how));
  CHECK(engine.stats().fallbacks == 0);
  graphs.clear();
  CHECK(gets_its_rings_back(engine));
}
