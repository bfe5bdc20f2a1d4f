// A 1080p RGB frame that goes up and comes down 120 times a second: its time, and its CPU time.

#include <chrono>
#include <optional>
#include <thread>

#include "busy_cpus.hpp"
#include "copies.hpp"
#include "stretches.hpp"

namespace bench {
namespace {

constexpr std::size_t frame_bytes = std::size_t{1920} * 1080 * 3;
constexpr std::chrono::duration<double> period(1.0 / 120);

/// Times the two copies, and sleeps for the rest of the period. It records the CPU time of the
/// whole process over the whole period, so that workers which spin during the sleep count.
stretch frames(const contender& up, const contender& down, samples& cpu_seconds) {
  return repeating([up, down, &cpu_seconds] {
    const auto end = std::chrono::steady_clock::now() + period;
    const double cpu_before = process_cpu_seconds();
    double seconds = up();
    seconds += down();
    std::this_thread::sleep_until(end);
    cpu_seconds.push_back(process_cpu_seconds() - cpu_before);
    return seconds;
  });
}

/// Returns cuferry's CPU time over raw's.
double race_frames(benchmark::State& state, const std::optional<target>& goal) {
  const rotating_copy up{way::up, frame_bytes};
  const rotating_copy down{way::down, frame_bytes};
  samples our_cpu;
  samples raw_cpu;
  const auto times = alternate(
      state,
      {frames(up.blocking(), down.blocking(), our_cpu), frames(up.raw(), down.raw(), raw_cpu)},
      {0.8, 0.1});
  up.verify(up.blocking());
  down.verify(down.blocking());
  score_against_raw(state, times, goal);
  state.counters["cuferry_cpu_us"] = mean(our_cpu) * 1e6;
  state.counters["raw_cpu_us"] = mean(raw_cpu) * 1e6;
  return mean(our_cpu) / mean(raw_cpu);
}

}  // namespace

void add_frame_cases() {
  add_case_without_twin("frame/idle", 1, [](benchmark::State& state) {
    score(state, "cpu_over_raw", race_frames(state, at_least(2.5, 3)), at_most(3, 1.5));
  });
  add_case_without_twin("frame/15_threads", 1, [](benchmark::State& state) {
    const busy_threads spinning(15);
    race_frames(state, std::nullopt);
    // The process's CPU time is now mostly that of the spinning threads.
    state.counters.erase("cuferry_cpu_us");
    state.counters.erase("raw_cpu_us");
  });
}

}  // namespace bench
