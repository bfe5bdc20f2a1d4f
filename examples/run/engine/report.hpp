#pragma once

#include <chrono>
#include <cstddef>
#include <list>
#include <mutex>
#include <string>

#include "../request.hpp"
#include "decision.hpp"
#include "driver.hpp"
#include "totals.hpp"

namespace run {

/// Counts and times a process's copies, for `--report`. Thread-safe.
///
/// A call that does its whole copy on an idle stream is timed by the host's clock. Any other gets a
/// timestamp on each side in its stream, since the call's own time would include earlier work or
/// leave out the copy. Later calls collect those timestamps, and never wait for them.
class report {
  using clock = std::chrono::steady_clock;

  struct timestamps {
    CUcontext context = nullptr;
    unsigned long long context_id = 0;
    event start;
    event stop;
    category kind{};
    std::size_t bytes = 0;
  };

 public:
  /// A call that is under way.
  class measurement {
    friend report;
    memory_kind dst_ = memory_kind::unknown;
    memory_kind src_ = memory_kind::unknown;
    bool is_timed_by_host_ = false;
    timestamps stamps_;
    clock::time_point began_;
  };

  /// `destination` is as `settings::report`.
  explicit report(std::string destination) : destination_(std::move(destination)) {}

  measurement begin(const request& call);

  /// A call that has failed is counted, but moved no bytes.
  void end(measurement taken, const request& call, verdict who, bool succeeded) noexcept;

  /// Writes the table or the file. Copies that are still running are left untimed.
  void write();

 private:
  void collect(bool looks_at_all);

  const std::string destination_;

  // Guards the members below. It is never held across a CUDA call, since those can block.
  std::mutex mutex_;
  totals totals_;
  std::list<timestamps> pending_;  // In the order of their calls.
};

}  // namespace run
