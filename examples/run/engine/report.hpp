#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <limits>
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
    /// The timestamps can also take in other threads' copies on the stream, but a call that does
    /// its whole copy can't have taken longer than this.
    double most_seconds = std::numeric_limits<double>::infinity();
  };

 public:
  /// A call that is under way.
  class measurement {
    friend report;
    bool copies_in_call_ = false;
    bool is_timed_by_host_ = false;
    timestamps stamps_;
    clock::time_point began_;
  };

  /// `destination` is as `settings::report`.
  explicit report(std::string destination) : destination_(std::move(destination)) {}

  measurement begin(const request& call);

  /// A call that has failed is counted, but moved no bytes.
  void end(measurement taken, const request& call, verdict who, bool succeeded) noexcept;

  /// Collects the last timestamps and takes no more, since CUDA is about to go. Copies that are
  /// still running are left untimed.
  void stop_timestamps();

  /// Writes the table or the file.
  void write();

 private:
  void collect(bool looks_at_all);

  const std::string destination_;
  std::atomic<bool> takes_timestamps_{true};

  // Guards the members below. It is never held across a CUDA call, since those can block.
  std::mutex mutex_;
  totals totals_;
  std::list<timestamps> pending_;  // In the order of their calls.
};

}  // namespace run
