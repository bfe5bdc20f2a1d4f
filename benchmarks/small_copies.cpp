// Copies whose cost is mostly in the calls and in waking the workers, on an idle machine.

#include <cuferry/engine.hpp>

#include <string>

#include "support/pattern.hpp"
#include "workloads.hpp"

namespace bench {
namespace {

using namespace support;

/// Long enough for the workers of a default engine to fall asleep.
constexpr auto pause = 1ms;

void add(const std::string& name, const workload& work, const target& goal) {
  add_case("small/" + name, 1,
           [=](benchmark::State& state) { race_by_mean(state, in_this_process(work), goal); });
}

void add_async_and_wait(const std::string& name, std::chrono::microseconds before_each) {
  for (const way towards : {way::up, way::down}) {
    for (const std::size_t bytes : {4_KiB, 16_KiB, 64_KiB, 256_KiB}) {
      add(name + "/" + name_of(towards, bytes),
          workload{form::async_and_wait, towards, bytes}.after_pause(before_each),
          at_least(0.75, 1.2));
    }
  }
}

/// The engine ends with the case, because its workers would spin beside the next one.
void low_latency(benchmark::State& state, const rotating_copy& copy) {
  cuferry::config settings;
  settings.low_latency = true;
  const cuferry::engine engine(settings);
  engine.prepare();
  const contender ours = copy.blocking(cuferry::policy().with(engine));
  const auto paused = [](const contender& one) { return repeating(after_pause(one, pause)); };
  // Long stretches, because the workers may fall asleep while the rivals have their turn.
  const auto times =
      alternate(state, {paused(ours), paused(copy.raw()), paused(copy.link())}, {0.2, 0.025});
  copy.verify(ours);
  score_against_link(state, times, at_least(0.65, 0.85));
}

}  // namespace

void add_small_copy_cases() {
  add_async_and_wait("async", 0us);
  add_async_and_wait("async_paused", pause);
  add("blocking_paused/up/64KiB", workload{form::blocking, way::up, 64_KiB}.after_pause(pause),
      at_least(1.2, 1.6));

  workload many{form::async_and_sync, way::up, 256, 3000};
  add("3000x256B/default", many, at_least(0.33, 0.6));
  many.read_now = true;
  add("3000x256B/read_now", many, at_least(0.7, 1));

  for (const way towards : {way::up, way::down}) {
    for (const std::size_t bytes : {64_KiB, 256_KiB, 1_MiB, 4_MiB, 16_MiB}) {
      add_case("low_latency/" + name_of(towards, bytes), 1,
               [=](auto& state) { low_latency(state, {towards, bytes}); });
    }
  }
}

}  // namespace bench
