#include "harness.hpp"

#include <cuda_runtime_api.h>

#include <algorithm>
#include <cstdio>
#include <ctime>
#include <map>
#include <numeric>
#include <stdexcept>
#include <utility>

#include "busy_cpus.hpp"
#include "short_form.hpp"
#include "support/buffers.hpp"

namespace bench {
namespace {

constexpr int threads_beside_twins = 16;

struct registration {
  std::string name;
  int rounds;
  case_body body;
  bool is_twin;

  [[nodiscard]] std::string full_name() const { return is_twin ? "busy/" + name : name; }
};

struct {
  std::vector<registration> cases;
  const registration* running = nullptr;
  std::string kept_prefix;
  std::shared_ptr<void> kept;
  std::vector<score_row> scores;
  std::vector<std::string> failures;
  std::map<std::string, double> family_seconds;
} board;

void run_case(const registration& one, benchmark::State& state) {
  board.running = &one;
  if (one.name.rfind(board.kept_prefix, 0) != 0) board.kept.reset();
  try {
    std::optional<busy_threads> spinning;
    if (one.is_twin) spinning.emplace(threads_beside_twins);
    one.body(state);
  } catch (const std::exception& failure) {
    board.failures.push_back(one.full_name() + ": " + failure.what());
    state.SkipWithError(failure.what());
  }
}

void register_case(const registration& one) {
  const auto timed = [one](benchmark::State& state) {
    board.family_seconds[family_of(one.full_name())] += seconds_of([&] { run_case(one, state); });
  };
  benchmark::RegisterBenchmark(one.full_name().c_str(), timed)
      ->Iterations(one.rounds)
      ->UseManualTime()
      ->Unit(benchmark::kMicrosecond);
}

void print_family_seconds() {
  constexpr int families_per_line = 4;
  std::printf("\nSeconds that each family took:");
  int printed = 0;
  double total = 0;
  for (const auto& [family, seconds] : board.family_seconds) {
    if (printed++ % families_per_line == 0) std::puts("");
    std::printf(" %6.1f %-16s", seconds, family.c_str());
    total += seconds;
  }
  std::printf("\n %6.1f in all\n", total);
}

}  // namespace

void add_case(const std::string& name, int rounds, const case_body& body) {
  add_case_without_twin(name, rounds, body);
  board.cases.push_back({name, rounds, body, true});
}

void add_case_without_twin(const std::string& name, int rounds, const case_body& body) {
  board.cases.push_back({name, rounds, body, false});
}

void keep_short_form() {
  std::vector<std::string> names(board.cases.size());
  std::transform(board.cases.begin(), board.cases.end(), names.begin(),
                 std::mem_fn(&registration::full_name));
  const std::vector<std::string> chosen = short_form_of(names);
  const auto left_out = [&](const registration& one) {
    return std::find(chosen.begin(), chosen.end(), one.full_name()) == chosen.end();
  };
  board.cases.erase(std::remove_if(board.cases.begin(), board.cases.end(), left_out),
                    board.cases.end());
  std::fprintf(stderr, "The short form has %zu of the %zu cases.\n", chosen.size(), names.size());
}

bool run_cases() {
  // The twins come last, so that what an engine learns from a load can't touch an idle figure.
  for (const bool twins : {false, true}) {
    for (const registration& one : board.cases) {
      if (one.is_twin == twins) register_case(one);
    }
  }
  const bool ran = benchmark::RunSpecifiedBenchmarks() > 0;
  board.kept.reset();
  return ran && board.failures.empty();
}

std::shared_ptr<void>& slot_for(const std::string& prefix) {
  if (std::exchange(board.kept_prefix, prefix) != prefix) board.kept.reset();
  return board.kept;
}

double process_cpu_seconds() { return static_cast<double>(std::clock()) / CLOCKS_PER_SEC; }

double quantile(std::vector<double> samples, double share) {
  std::sort(samples.begin(), samples.end());
  return samples.at(static_cast<std::size_t>(share * static_cast<double>(samples.size())));
}

double mean(const std::vector<double>& samples) {
  return std::accumulate(samples.begin(), samples.end(), 0.0) / static_cast<double>(samples.size());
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
  std::vector<double> typical(times.size());
  std::transform(times.begin(), times.end(), typical.begin(), [](const auto& each) {
    return board.running->is_twin ? mean(each) : quantile(each, 0.5);
  });
  return typical;
}

void score(benchmark::State& state, const std::string& figure, double value,
           const std::optional<target>& goal, const std::optional<mean_times>& times) {
  state.counters[figure] = value;
  if (times) {
    state.counters["cuferry_us"] = times->cuferry * 1e6;
    state.counters["raw_us"] = times->raw * 1e6;
    state.counters["p99_times_raw"] = times->p99_times_raw;
  }
  const registration& running = *board.running;
  board.scores.push_back(
      {running.full_name(), figure, value, running.is_twin ? std::nullopt : goal, times});
}

void report_rate(benchmark::State& state, const std::string& who, std::size_t bytes,
                 double seconds) {
  state.counters[who + "_GBps"] = static_cast<double>(bytes) / seconds / 1e9;
}

void check_bytes(bool right) {
  if (!right) throw std::runtime_error("wrong bytes");
}

int print_scores() {
  const int misses = print_table(board.scores);
  print_family_seconds();
  for (const std::string& failure : board.failures) std::printf("FAILED %s\n", failure.c_str());
  return misses;
}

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
