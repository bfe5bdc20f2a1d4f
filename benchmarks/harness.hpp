#pragma once

// Races cuferry against its rivals, and keeps the score against the targets.

#include <benchmark/benchmark.h>

#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "score_table.hpp"

namespace bench {

using case_body = std::function<void(benchmark::State&)>;

/// Registers a case whose `state` loop runs `rounds` times. After all the other cases it runs again
/// beside 16 spinning threads, as `busy/<name>`, where its figures are reported but not scored.
void add_case(const std::string& name, int rounds, const case_body& body);

/// Registers a case with no `busy/` twin: one that brings a load of its own, or whose figure would
/// mean nothing beside spinning threads.
void add_case_without_twin(const std::string& name, int rounds, const case_body& body);

/// Drops the cases that the short form leaves out, and prints how many remain. Call it after the
/// last case has been registered.
/// @throws std::logic_error if the short form asks for a case that doesn't exist.
void keep_short_form();

/// Runs the cases that the command line picks. Returns false if there was none, or if one threw or
/// moved wrong bytes.
bool run_cases();

/// Where `kept_for` stores its object.
std::shared_ptr<void>& slot_for(const std::string& prefix);

/// Something slow to start, which successive cases share if their names begin with `prefix`. The
/// first of them gets it from `make`, as a smart pointer. It is destroyed before any other case.
template <class Make>
auto& kept_for(const std::string& prefix, const Make& make) {
  std::shared_ptr<void>& slot = slot_for(prefix);
  if (!slot) slot = make();
  return *static_cast<decltype(make().get())>(slot.get());
}

/// The wall time of `action`, in seconds.
template <class Action>
double seconds_of(const Action& action) {
  const auto start = std::chrono::steady_clock::now();
  action();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

/// The CPU time that all threads of this process have used.
double process_cpu_seconds();

double quantile(std::vector<double> samples, double share);
double mean(const std::vector<double>& samples);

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

/// The median of each contender's times in `run_rounds`. A `busy/` twin gets the mean, because the
/// median would hide the rounds that lost their CPU.
std::vector<double> race(benchmark::State& state, const std::vector<contender>& contenders,
                         bool warm_up = true);

/// Reports a figure of the running case, and scores it if it has a goal.
void score(benchmark::State& state, const std::string& figure, double value,
           const std::optional<target>& goal, const std::optional<mean_times>& times = {});

void report_rate(benchmark::State& state, const std::string& who, std::size_t bytes,
                 double seconds);

/// Ends the case as a failure unless `right`.
void check_bytes(bool right);

/// Prints the figures, the time that each family took and the failed cases. Returns how many
/// figures missed their must.
int print_scores();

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
void add_indexed_cases();
void add_reshaping_cases();
void add_repeated_step_cases();
void add_conversion_cases();
void add_compression_cases();
void add_file_cases();
void add_container_cases();
void add_process_cases();
void add_small_copy_cases();
void add_memory_kind_cases();
void add_held_stream_cases();
void add_frame_cases();
void add_contended_cases();

}  // namespace bench
