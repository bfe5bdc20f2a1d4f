#include "harness.hpp"

#include <cuda_runtime_api.h>

#include <algorithm>
#include <cstdio>
#include <numeric>
#include <stdexcept>
#include <utility>

#include "support/buffers.hpp"

namespace bench {
namespace {

struct scored {
  std::string name;
  std::string figure;
  double value;
  target goal;
};

struct {
  std::string running;
  std::vector<scored> scores;
  bool failed = false;
} board;

}  // namespace

void add_case(const std::string& name, int rounds, std::function<void(benchmark::State&)> body) {
  const auto guarded = [name, run = std::move(body)](benchmark::State& state) {
    board.running = name;
    try {
      run(state);
    } catch (const std::exception& failure) {
      board.failed = true;
      state.SkipWithError(failure.what());
    }
  };
  benchmark::RegisterBenchmark(name.c_str(), guarded)
      ->Iterations(rounds)
      ->UseManualTime()
      ->Unit(benchmark::kMicrosecond);
}

double quantile(std::vector<double> samples, double share) {
  std::sort(samples.begin(), samples.end());
  return samples.at(static_cast<std::size_t>(share * static_cast<double>(samples.size())));
}

std::vector<std::vector<double>> run_rounds(benchmark::State& state,
                                            const std::vector<contender>& contenders,
                                            bool warm_up) {
  const auto run = [](const contender& one) {
    const double seconds = one();
    support::cuda_try(cudaStreamSynchronize(nullptr));
    return seconds;
  };
  if (warm_up) std::for_each(contenders.begin(), contenders.end(), run);

  std::vector<std::vector<double>> times(contenders.size());
  std::vector<std::size_t> order(contenders.size());
  std::iota(order.begin(), order.end(), 0);
  while (state.KeepRunning()) {
    for (const std::size_t i : order) times[i].push_back(run(contenders[i]));
    state.SetIterationTime(times.front().back());
    std::next_permutation(order.begin(), order.end());
  }
  return times;
}

std::vector<double> race(benchmark::State& state, const std::vector<contender>& contenders,
                         bool warm_up) {
  const auto times = run_rounds(state, contenders, warm_up);
  std::vector<double> medians(times.size());
  std::transform(times.begin(), times.end(), medians.begin(),
                 [](const auto& each) { return quantile(each, 0.5); });
  return medians;
}

void score(benchmark::State& state, const std::string& figure, double value, const target& goal) {
  state.counters[figure] = value;
  board.scores.push_back({board.running, figure, value, goal});
}

void report_rate(benchmark::State& state, const std::string& who, std::size_t bytes,
                 double seconds) {
  state.counters[who + "_GBps"] = static_cast<double>(bytes) / seconds / 1e9;
}

void check_bytes(bool right) {
  if (!right) throw std::runtime_error("wrong bytes");
}

int print_scores() {
  int misses = 0;
  std::printf("\n%-48s %-16s %9s %9s %7s\n", "Case", "Figure", "Measured", "Must", "Aim");
  for (const auto& [name, figure, value, goal] : board.scores) {
    const bool met = goal.at_least ? value >= goal.must : value <= goal.must;
    misses += met ? 0 : 1;
    std::printf("%-48s %-16s %9.3f %s %6.4g ", name.c_str(), figure.c_str(), value,
                goal.at_least ? ">=" : "<=", goal.must);
    if (goal.aim != 0) std::printf("%7.4g", goal.aim);
    std::puts(met ? "" : "  MISSED");
  }
  std::printf("%zu targets, %d missed\n", board.scores.size(), misses);
  return misses;
}

bool any_case_failed() { return board.failed; }

std::string size_name(std::size_t bytes) {
  for (const auto& [unit, name] : {std::pair{std::size_t{1} << 30, "GiB"},
                                   {std::size_t{1} << 20, "MiB"},
                                   {1'000'000, "MB"},
                                   {std::size_t{1} << 10, "KiB"}}) {
    if (bytes % unit == 0) return std::to_string(bytes / unit) + name;
  }
  return std::to_string(bytes) + "B";
}

}  // namespace bench
