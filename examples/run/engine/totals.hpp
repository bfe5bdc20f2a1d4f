#pragma once

// What `--report` counts, and how it is written.

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <tuple>
#include <utility>

#include "decision.hpp"
#include "driver.hpp"

namespace run {

enum class direction { upload, download, on_device, on_host, mixed };

/// One row of the report.
struct category {
  friend bool operator<(const category& a, const category& b) {
    return std::tie(a.way, a.memory, a.least_bytes, a.who) <
           std::tie(b.way, b.memory, b.least_bytes, b.who);
  }

  direction way;
  memory_kind memory;       ///< That of the side which isn't plain device memory.
  std::size_t least_bytes;  ///< The lower end of its range of sizes.
  verdict who;
};

/// The direction and the memory of a call. A batch whose pieces differ in those counts as mixed.
std::pair<direction, memory_kind> classify(const request& call);

/// The lower end of the range of sizes that `bytes` falls in.
std::size_t least_bytes_for(std::size_t bytes);

struct tally {
  void add_time(std::size_t of_bytes, double taken) {
    ++timed_calls;
    timed_bytes += of_bytes;
    seconds += taken;
  }

  std::uint64_t calls = 0;
  std::uint64_t bytes = 0;
  double seconds_in_calls = 0;  ///< On the calling threads, with any waiting for earlier work.

  // These are for the calls whose copies have been timed, from their start to their end.
  std::uint64_t timed_calls = 0;
  std::uint64_t timed_bytes = 0;
  double seconds = 0;
};

using totals = std::map<category, tally>;

std::string as_table(const totals& rows);
std::string as_json(const totals& rows);

}  // namespace run
