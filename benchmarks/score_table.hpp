#pragma once

// The figures of a run, and the table that ends its output.

#include <optional>
#include <string>
#include <vector>

namespace bench {

struct target {
  double must;
  double aim;
  bool at_least;
};

inline target at_least(double must, double aim = 0) { return {must, aim, true}; }
inline target at_most(double must, double aim = 0) { return {must, aim, false}; }

/// The times behind a figure, for the cases that go by the mean.
struct mean_times {
  double cuferry;        ///< In seconds.
  double raw;            ///< In seconds.
  double p99_times_raw;  ///< Raw's p99 over cuferry's, so more is better.
};

struct score_row {
  std::string case_name;
  std::string figure;
  double value;
  std::optional<target> goal;  ///< Without one, the figure is only reported.
  std::optional<mean_times> times;
};

/// Prints the rows, and returns how many missed their must.
int print_table(const std::vector<score_row>& rows);

}  // namespace bench
