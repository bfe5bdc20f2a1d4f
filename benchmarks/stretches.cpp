#include "stretches.hpp"

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <numeric>

namespace bench {
namespace {

double time_factor = 1;

/// Calls `action` until that many seconds have passed, and at least once.
template <class Action>
void repeat_for(double seconds, const Action& action) {
  const auto end = std::chrono::steady_clock::now() + std::chrono::duration<double>(seconds);
  do {
    action();
  } while (std::chrono::steady_clock::now() < end);
}

mean_times means_of(const std::vector<samples>& times) {
  return {mean(times[0]), mean(times[1]), quantile(times[1], 0.99) / quantile(times[0], 0.99)};
}

}  // namespace

stretch repeating(const contender& one) {
  return [one](double seconds) {
    samples times;
    repeat_for(seconds, [&] { times.push_back(one()); });
    return times;
  };
}

void set_time_factor(double factor) { time_factor = factor; }

std::vector<samples> alternate(benchmark::State& state, const std::vector<stretch>& contenders,
                               const schedule& plan) {
  if (plan.warm_up) {
    for (const stretch& one : contenders) one(0);
  }
  std::vector<samples> times(contenders.size());
  std::vector<std::size_t> order(contenders.size());
  std::iota(order.begin(), order.end(), 0);
  while (state.KeepRunning()) {
    repeat_for(plan.total_seconds * time_factor, [&] {
      for (const std::size_t i : order) {
        const samples more = contenders[i](plan.stretch_seconds);
        times[i].insert(times[i].end(), more.begin(), more.end());
      }
      std::reverse(order.begin(), order.end());
    });
    state.SetIterationTime(mean(times.front()));
  }
  state.counters["calls"] = static_cast<double>(times.front().size());
  return times;
}

void score_against_raw(benchmark::State& state, const std::vector<samples>& times,
                       const std::optional<target>& goal) {
  const mean_times means = means_of(times);
  score(state, "times_raw", means.raw / means.cuferry, goal, means);
}

void score_against_link(benchmark::State& state, const std::vector<samples>& times,
                        const target& goal) {
  const mean_times means = means_of(times);
  score(state, "of_link", mean(times.at(2)) / means.cuferry, goal, means);
}

}  // namespace bench
