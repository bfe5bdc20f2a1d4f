#pragma once

// Ways to leave a program less CPU than it has on an idle machine.

#include <sched.h>

#include <atomic>
#include <chrono>
#include <future>
#include <vector>

namespace bench {

/// Keeps the calling thread on its CPU for that long.
void spin_for(std::chrono::microseconds time);

/// Runs an OpenMP region of about 200 microseconds. OpenMP's threads go on spinning for a while
/// afterwards, in case another region follows.
void run_openmp_region();

/// Threads that spin until this is destroyed, or for ten minutes at most.
class busy_threads {
 public:
  explicit busy_threads(int count);
  busy_threads(const busy_threads&) = delete;
  busy_threads& operator=(const busy_threads&) = delete;
  ~busy_threads() { stopping_ = true; }

 private:
  std::atomic<bool> stopping_{false};
  std::vector<std::future<void>> threads_;
};

/// Binds the calling thread to that many of its CPUs, until this is destroyed. A process that the
/// thread starts meanwhile stays bound.
class confined_to {
 public:
  explicit confined_to(int cpus);
  confined_to(const confined_to&) = delete;
  confined_to& operator=(const confined_to&) = delete;
  ~confined_to();

 private:
  cpu_set_t usual_{};
};

}  // namespace bench
