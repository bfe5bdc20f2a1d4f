// What cuferry costs the program: the caller's time, CPU and pinned memory.

#include <cuferry/cuferry.hpp>

#include <list>
#include <thread>

#include "copies.hpp"
#include "support/pattern.hpp"
#include "support/streams.hpp"

namespace bench {
namespace {

using namespace support;

/// An upload, and a download of what it brought.
struct round_trip {
  explicit round_trip(std::size_t bytes)
      : source(pattern(1, bytes)), device(memory::device, bytes), result(bytes) {}

  [[nodiscard]] cuferry::transfer start(const cuferry::policy& how) {
    cuferry::copy_async(source, device, how).detach();
    return cuferry::copy_async(device, result, how);
  }

  void verify() {
    check_bytes(holds_pattern(result, 1));
    fill_pattern(result, 0);
  }

  std::vector<std::byte> source;
  buffer device;
  std::vector<std::byte> result;
};

/// The cores that the whole process keeps busy during `action`.
template <class Action>
double cores_during(const Action& action) {
  const double before = process_cpu_seconds();
  const double wall = seconds_of(action);
  return (process_cpu_seconds() - before) / wall;
}

void enqueue_time(benchmark::State& state) {
  round_trip trip(200_MiB);
  const auto ours = [&] {
    held_stream held;
    cuferry::transfer last;
    const double seconds = seconds_of([&] { last = trip.start(held.get()); });
    held.release();
    last.wait();
    trip.verify();
    return seconds;
  };
  score(state, "milliseconds", race(state, {ours})[0] * 1e3, at_most(5, 0.5));
}

void cpu_use(benchmark::State& state) {
  round_trip trip(200_MiB);
  double idle = 0;
  double waiting = 0;
  const auto ours = [&] {
    return seconds_of([&] {
      held_stream held;
      waiting = cores_during([&] {
        cuferry::transfer last = trip.start(held.get());
        check_bytes(!last.wait_for(1s));
        last.detach();
      });
      held.release();
      cuda_try(cudaStreamSynchronize(held.get()));
      idle = cores_during([] { std::this_thread::sleep_for(1s); });
      trip.verify();
    });
  };
  trip.start({}).wait();
  race(state, {ours}, false);
  score(state, "idle_cores", idle, at_most(0.01));
  score(state, "waiting_cores", waiting, at_most(0.25, 0.02));
}

void staging_memory(benchmark::State& state, std::size_t streams, double most_mib) {
  std::list<round_trip> trips;
  for (std::size_t i = 0; i < streams; ++i) trips.emplace_back(128_MiB);
  const cuferry::engine engine;
  const auto ours = [&] {
    std::list<held_stream> held(streams);
    auto where = held.begin();
    for (round_trip& trip : trips) trip.start(cuferry::on(*where++).with(engine)).detach();
    return seconds_of([&] {
      held.clear();
      cuda_try(cudaDeviceSynchronize());
    });
  };
  race(state, {ours}, false);
  for (round_trip& trip : trips) trip.verify();
  const double pinned_mib = static_cast<double>(engine.stats().pinned_bytes) / 1_MiB;
  score(state, "pinned_MiB", pinned_mib, at_most(most_mib));
}

/// What the timestamps add to an `_async` call and its wait.
void timing_cost(benchmark::State& state, const rotating_copy& copy) {
  const stream own;
  const contender timed = copy.async(cuferry::on(own).timed());
  const auto times = race(state, {timed, copy.async(own)});
  copy.verify(timed);
  state.counters["timed_us"] = times[0] * 1e6;
  state.counters["untimed_us"] = times[1] * 1e6;
}

}  // namespace

void add_overhead_cases() {
  add_case("enqueue/2x200MiB", 9, enqueue_time);
  for (const memory kind : {memory::pinned, memory::pageable}) {
    for (const std::size_t bytes : {4_KiB, 1_MiB, 16_MiB}) {
      add_case("timing/" + name_of(kind) + "/" + size_name(bytes), bytes > 1_MiB ? 201 : 1001,
               [=](auto& state) { timing_cost(state, {way::down, bytes, kind}); });
    }
  }
  add_case_without_twin("cpu", 1, cpu_use);
  // The engine's flags take 36 KiB beside the one ring.
  add_case("staging/1_stream", 1, [](auto& state) { staging_memory(state, 1, 64.04); });
  add_case("staging/8_streams", 1, [](auto& state) { staging_memory(state, 8, 256); });
}

}  // namespace bench
