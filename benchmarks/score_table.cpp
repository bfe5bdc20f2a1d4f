#include "score_table.hpp"

#include <algorithm>
#include <cstddef>
#include <cstdio>

namespace bench {
namespace {

/// The start of a row's name, which is printed once for neighbours that share it: the first two
/// parts of a long name, and the first part of a short one.
std::string heading_of(const score_row& row) {
  const std::string& name = row.case_name;
  std::size_t end = name.find('/');
  if (std::count(name.begin(), name.end(), '/') >= 3) end = name.find('/', end + 1);
  return name.substr(0, end == std::string::npos ? end : end + 1);
}

std::string label_of(const score_row& row) { return row.case_name.substr(heading_of(row).size()); }

bool missed(const score_row& row) {
  if (!row.goal) return false;
  const bool met = row.goal->at_least ? row.value >= row.goal->must : row.value <= row.goal->must;
  return !met;
}

/// Gives large numbers fewer decimals, so that the columns stay narrow.
void print_number(double value, int width, int decimals) {
  std::printf(" %*.*f", width, value < 100 ? decimals : 0, value);
}

void print_row(const score_row& row, std::size_t label_width) {
  std::printf(" %-*s", static_cast<int>(label_width), label_of(row).c_str());
  if (row.times) {
    print_number(row.times->cuferry * 1e6, 6, 1);
    print_number(row.times->raw * 1e6, 6, 1);
    print_number(row.times->p99_times_raw, 5, 2);
  }
  print_number(row.value, 5, row.times ? 2 : 3);
  if (!row.times || row.figure != "times_raw") std::printf(" %s", row.figure.c_str());
  if (row.goal) {
    std::printf(" %c%.4g", row.goal->at_least ? '>' : '<', row.goal->must);
    if (row.goal->aim != 0) std::printf(",%.3g", row.goal->aim);
  }
  std::puts(missed(row) ? " MISS" : "");
}

}  // namespace

int print_table(const std::vector<score_row>& rows) {
  std::puts(
      "\nCase, [cuferry's mean in us, raw's, raw's p99 over cuferry's,] figure, >must,aim.\n"
      "A figure with no name is raw's mean over cuferry's.");
  for (auto first = rows.begin(); first != rows.end();) {
    const std::string heading = heading_of(*first);
    auto last = first;
    std::size_t label_width = 0;
    for (; last != rows.end() && heading_of(*last) == heading; ++last) {
      label_width = std::max(label_width, label_of(*last).size());
    }
    std::puts(heading.c_str());
    for (; first != last; ++first) print_row(*first, label_width);
  }
  const auto targets = std::count_if(rows.begin(), rows.end(),
                                     [](const score_row& row) { return row.goal.has_value(); });
  const auto misses = std::count_if(rows.begin(), rows.end(), missed);
  std::printf("%td targets, %td missed\n", targets, misses);
  return static_cast<int>(misses);
}

}  // namespace bench
