#pragma once

#include <cuferry/core/error.hpp>
#include <cuferry/detail/pipeline/engine_state.hpp>
#include <cuferry/detail/pipeline/operation.hpp>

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

  /// For one that has ended.
  [[nodiscard]] virtual std::optional<error> failure() = 0;
};

/// A transfer that may not have ended yet: an operation, or else an errand.
struct in_flight {
  bool wait_for(operation::seconds limit = operation::seconds::max()) {
    return rest ? rest->wait_for(limit) : progress.wait_for(limit);
  }

  /// For one that has ended.
  [[nodiscard]] std::optional<error> failure() const {
    if (rest) return rest->failure();
    return progress.failed() ? std::optional(progress.failure()) : std::nullopt;
  }

  std::shared_ptr<engine_state> engine;
  operation progress;
  std::unique_ptr<errand> rest;
};

/// A transfer that is part of a larger one. Destruction waits for it, and drops its failure.
class awaited {
 public:
  awaited() = default;
  awaited(std::unique_ptr<in_flight> flight) : flight_(flight.release()) {}

  bool ready() { return !flight_ || flight_->progress.poll(); }

  /// Throws if it failed.
  bool wait(operation::seconds limit = operation::seconds::max()) {
    if (flight_ && !flight_->wait_for(limit)) return false;
    const auto ended = std::move(flight_);
    if (auto failure = ended ? ended->failure() : std::nullopt) throw std::move(*failure);
    return true;
  }

 private:
  struct finish {
    void operator()(in_flight* flight) const {
      const live_ptr<in_flight> owned(flight);
      if (process::running()) flight->wait_for();
    }
  };

  std::unique_ptr<in_flight, finish> flight_;
};

}  // namespace detail
CUFERRY_NAMESPACE_END
