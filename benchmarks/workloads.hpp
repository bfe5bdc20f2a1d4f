#pragma once

// Copies of pageable memory that are described by plain data, so that another process can run them.

#include <chrono>
#include <cstddef>
#include <functional>
#include <optional>

#include "copies.hpp"
#include "stretches.hpp"

namespace bench {

/// The calls that cuferry makes. Raw makes `cudaMemcpy` for the first, and `cudaMemcpyAsync` and a
/// stream sync for the others.
enum class form {
  blocking,
  async_and_wait,
  async_and_sync,  ///< The transfers are detached, and the stream is synchronised after the last.
};

struct workload {
  form calls;
  way towards;
  std::size_t bytes;  ///< Of each copy.

  // These are for `form::async_and_sync`.
  std::size_t copies = 1;
  std::chrono::microseconds kernel_after_each{};
  bool read_now = false;

  // These come before each timed call, and don't count.
  std::chrono::microseconds pause{};
  bool openmp_region = false;

  [[nodiscard]] workload after_pause(std::chrono::microseconds time) const {
    workload paused = *this;
    paused.pause = time;
    return paused;
  }
};

/// A workload that is ready to run, in this process or in others.
struct matchup {
  stretch ours;
  stretch raw;
  std::function<void()> verify;  ///< Runs cuferry once more on new data, and checks the bytes.
};

matchup in_this_process(const workload& work);

/// Races the two sides, checks the bytes and scores the result.
void race_by_mean(benchmark::State& state, const matchup& sides, const std::optional<target>& goal,
                  const schedule& plan = {});

}  // namespace bench
