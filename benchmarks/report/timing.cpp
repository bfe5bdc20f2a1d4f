#include "timing.hpp"

#include <algorithm>
#include <numeric>

namespace report {
namespace {

/// `most`, halved until it is within `limit` or down to `least_bytes`.
std::size_t halved_to(double limit, std::size_t most) {
  while (most > least_bytes && static_cast<double>(most) > limit) most /= 2;
  return most;
}

}  // namespace

race_result race(const std::vector<rival>& rivals, double seconds) {
  constexpr std::size_t least_rounds = 3;
  constexpr std::size_t most_rounds = 1001;
  std::vector<std::vector<double>> times(rivals.size());
  std::vector<std::size_t> order(rivals.size());
  std::iota(order.begin(), order.end(), 0);

  race_result result{};
  const stopwatch clock;
  // An odd count has a middle.
  while (result.rounds < least_rounds || result.rounds % 2 == 0 ||
         (result.rounds < most_rounds && clock.seconds() < seconds)) {
    for (const std::size_t i : order) times[i].push_back(rivals[i]());
    std::next_permutation(order.begin(), order.end());
    ++result.rounds;
  }
  for (auto& each : times) {
    std::sort(each.begin(), each.end());
    result.medians.push_back(each[result.rounds / 2]);
  }
  return result;
}

std::size_t buffer_bytes(std::size_t host_available, std::size_t device_free) {
  constexpr std::size_t beyond_caches = std::size_t{1} << 30;
  // The host holds two at a time, besides CUDA's and cuferry's own memory.
  return halved_to(static_cast<double>(std::min(host_available / 6, device_free / 2)),
                   beyond_caches);
}

std::size_t copy_bytes(double rate, std::size_t most) {
  constexpr double longest_copy = 0.3;
  return halved_to(rate * longest_copy, most);
}

}  // namespace report
