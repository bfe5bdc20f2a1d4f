#pragma once

// Races that go by the mean, and that end after a set time however slow a contender is.
//
// The contenders take turns of several milliseconds, called stretches, instead of single calls.
// On a busy machine, a few lost time slices make up most of the mean. With single calls, chance
// would decide which contender loses each slice, and one contender would pay for the threads that
// the other had left running.

#include <functional>
#include <optional>
#include <vector>

#include "harness.hpp"

namespace bench {

/// The seconds that each call took.
using samples = std::vector<double>;

/// Repeats one contender's work for that many seconds, and at least once.
using stretch = std::function<samples(double seconds)>;

stretch repeating(const contender& one);

struct schedule {
  double total_seconds = 0.16;
  double stretch_seconds = 0.008;
  bool warm_up = true;  ///< Whether each contender first makes one call that doesn't count.
};

/// Multiplies every schedule's total time.
void set_time_factor(double factor);

/// Gives each contender a stretch in turn, forwards and then backwards, and returns the times of
/// each. The first is cuferry and the second is raw. The case must have one round.
std::vector<samples> alternate(benchmark::State& state, const std::vector<stretch>& contenders,
                               const schedule& plan = {});

/// Scores how many times as fast as raw cuferry was in `alternate`.
void score_against_raw(benchmark::State& state, const std::vector<samples>& times,
                       const std::optional<target>& goal);

/// Scores cuferry's share of the speed of the third contender, which is the link.
void score_against_link(benchmark::State& state, const std::vector<samples>& times,
                        const target& goal);

}  // namespace bench
