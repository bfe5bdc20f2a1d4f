#pragma once

#include <cuferry/detail/engine/operation.hpp>
#include <cuferry/detail/engine/state.hpp>
#include <cuferry/error.hpp>
#include <cuferry/transfer_report.hpp>

#include <memory>
#include <optional>
#include <utility>

CUFERRY_NAMESPACE_BEGIN
namespace detail {

/// A transfer that a thread of its own sees to its end.
class errand {
 public:
  errand() = default;
  errand(const errand&) = delete;
  errand& operator=(const errand&) = delete;
  virtual ~errand() = default;

  virtual bool wait_for(operation::seconds limit) = 0;

  /// These are for one that has ended.
  [[nodiscard]] virtual std::optional<error> failure() = 0;
  [[nodiscard]] virtual transfer_report report() = 0;
};

/// A transfer that may not have ended yet: an operation, or else an errand.
struct in_flight {
  explicit in_flight(std::shared_ptr<engine_state> owner) : engine(std::move(owner)) {}

  bool wait_for(operation::seconds limit = operation::seconds::max()) {
    return rest ? rest->wait_for(limit) : progress.wait_for(limit);
  }

  /// For one that has ended.
  [[nodiscard]] std::optional<error> failure() const {
    if (rest) return rest->failure();
    return progress.failed() ? std::optional(progress.failure()) : std::nullopt;
  }

  /// For one that has ended well.
  [[nodiscard]] transfer_report report() const {
    if (rest) return rest->report();
    transfer_report whole = summary;
    if (timer && engine->owner.alive()) {
      timer->wait();
      if (const auto taken = timer->elapsed()) whole.time = transfer_time(*taken);
    }
    return whole;
  }

  std::shared_ptr<engine_state> engine;
  transfer_report summary;  ///< Of the operation, but for its time.
  std::optional<stopwatch> timer;
  operation progress;
  stream_place place;
  std::shared_ptr<errand> rest;
};

/// A transfer that is part of a larger one. Destruction waits for it, and drops its failure.
class awaited {
 public:
  awaited() = default;
  awaited(std::unique_ptr<in_flight> flight) : flight_(flight.release()) {}

  bool ready() { return !flight_ || flight_->progress.poll(); }

  /// Throws if it failed.
  transfer_report wait() {
    if (!flight_) return {};
    flight_->wait_for();
    const auto ended = std::move(flight_);
    if (auto failure = ended->failure()) throw std::move(*failure);
    return ended->report();
  }

 private:
  struct finish {
    void operator()(in_flight* flight) const {
      const live_ptr<in_flight> last(flight);
      if (process::running()) flight->wait_for();
    }
  };

  std::unique_ptr<in_flight, finish> flight_;
};

}  // namespace detail
CUFERRY_NAMESPACE_END
