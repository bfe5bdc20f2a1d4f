#pragma once

// Races rivals, in bounded time and memory.

#include <chrono>
#include <cstddef>
#include <functional>
#include <vector>

namespace report {

class stopwatch {
 public:
  [[nodiscard]] double seconds() const {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

/// Does its work once, and returns the seconds that count.
using rival = std::function<double()>;

struct race_result {
  std::size_t rounds;
  std::vector<double> medians;
};

/// Runs every rival once a round, in an order that changes, for about `seconds` but at least three
/// rounds.
race_result race(const std::vector<rival>& rivals, double seconds);

/// The smallest size that is worth timing.
inline constexpr std::size_t least_bytes = std::size_t{4} << 20;

/// The size of each buffer that the cases take their memory from.
std::size_t buffer_bytes(std::size_t host_available, std::size_t device_free);

/// The size for a copy that takes a fraction of a second at `rate`, up to `most`.
std::size_t copy_bytes(double rate, std::size_t most);

}  // namespace report
