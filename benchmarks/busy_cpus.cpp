#include "busy_cpus.hpp"

#include <cstddef>

namespace bench {

using namespace std::chrono_literals;
using steady = std::chrono::steady_clock;

void spin_for(std::chrono::microseconds time) {
  const auto end = steady::now() + time;
  while (steady::now() < end) {
  }
}

void run_openmp_region() {
#pragma omp parallel
  spin_for(200us);
}

busy_threads::busy_threads(int count) {
  const auto spin = [this, limit = steady::now() + 10min] {
    while (!stopping_ && steady::now() < limit) {
    }
  };
  for (int i = 0; i < count; ++i) threads_.push_back(std::async(std::launch::async, spin));
  spin_for(50ms);  // The scheduler takes a few time slices to spread the threads over the CPUs.
}

confined_to::confined_to(int cpus) {
  ::sched_getaffinity(0, sizeof usual_, &usual_);
  cpu_set_t few = usual_;
  for (std::size_t cpu = 0; CPU_COUNT(&few) > cpus; ++cpu) CPU_CLR(cpu, &few);
  ::sched_setaffinity(0, sizeof few, &few);
}

confined_to::~confined_to() { ::sched_setaffinity(0, sizeof usual_, &usual_); }

}  // namespace bench
