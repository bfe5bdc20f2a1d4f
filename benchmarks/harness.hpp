#pragma once

// Races cuferry against its rivals, and keeps the score against the targets.

#include <benchmark/benchmark.h>

#include <chrono>
#include <cstddef>
#include <functional>
#include <string>
#include <vector>

namespace bench {

/// Registers a case whose `state` loop runs `rounds` times.
void add_case(const std::string& name, int rounds, std::function<void(benchmark::State&)> body);

/// The wall time of `action`, in seconds.
template <class Action>
double seconds_of(const Action& action) {
  const auto start = std::chrono::steady_clock::now();
  action();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

double quantile(std::vector<double> samples, double share);

/// The median of several runs.
template <class Action>
double seconds_of(const Action& action, std::size_t runs) {
  std::vector<double> times(runs);
  for (double& time : times) time = seconds_of(action);
  return quantile(times, 0.5);
}

/// Does its work once, and returns the seconds that count.
using contender = std::function<double()>;

/// Runs every contender once a round, in an order that changes, and returns the times of each.
/// The first is cuferry, whose time the case reports. An untimed round comes first if `warm_up`.
std::vector<std::vector<double>> run_rounds(benchmark::State& state,
                                            const std::vector<contender>& contenders,
                                            bool warm_up = true);

/// The median of each contender's times in `run_rounds`.
std::vector<double> race(benchmark::State& state, const std::vector<contender>& contenders,
                         bool warm_up = true);

struct target {
  double must;
  double aim;
  bool at_least;
};

inline target at_least(double must, double aim = 0) { return {must, aim, true}; }
inline target at_most(double must, double aim = 0) { return {must, aim, false}; }

/// Reports a figure of the running case, and scores it.
void score(benchmark::State& state, const std::string& figure, double value, const target& goal);

void report_rate(benchmark::State& state, const std::string& who, std::size_t bytes,
                 double seconds);

/// Ends the case as a failure unless `right`.
void check_bytes(bool right);

/// Prints the scored figures, and returns how many missed their must.
int print_scores();

/// Whether a case threw or moved wrong bytes.
bool any_case_failed();

std::string size_name(std::size_t bytes);

// Each of these registers one file's cases.
void add_throughput_cases();
void add_latency_cases();
void add_fresh_memory_cases();
void add_overhead_cases();
void add_scheduling_cases();
void add_sharing_cases();
void add_batch_cases();
void add_strided_cases();
void add_conversion_cases();
void add_file_cases();
void add_container_cases();
void add_process_cases();

}  // namespace bench
