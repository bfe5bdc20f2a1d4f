#pragma once

#include <cuferry/detail/cuda/stopwatch.hpp>
#include <cuferry/detail/engine/operation.hpp>
#include <cuferry/detail/engine/state.hpp>
#include <cuferry/transfer_report.hpp>

#include <chrono>
#include <memory>
#include <optional>
#include <utility>

CUFERRY_DETAIL_BEGIN

/// Sums up the reports of a transfer's parts, except for their times. The total names the route and
/// the staging of the largest part.
struct report_tally {
  void add(const transfer_report& part) {
    ++parts;
    total.bytes += part.bytes;
    if (part.fell_back != fallback::none) total.fell_back = part.fell_back;
    if (part.bytes < largest) return;
    largest = part.bytes;
    total.via = part.via;
    total.staged = part.staged;
  }

  transfer_report total;
  std::size_t parts = 0;
  std::size_t largest = 0;
};

/// Follows a transfer that may still be running after its call has returned. One thread at a time
/// may use it. It is always owned by a `completion_ptr`, whose deleter waits for the transfer, so
/// that every transfer ends in the same way.
class completion {
 public:
  using seconds = std::chrono::duration<double>;

  completion(const completion&) = delete;
  completion& operator=(const completion&) = delete;
  virtual ~completion() = default;

  /// Waits for up to `limit`, and tells whether the transfer has ended, well or not.
  virtual bool wait_for(seconds limit) = 0;

  /// Waits until the transfer has ended.
  /// @throws error if it failed.
  transfer_report finish() {
    wait_for(seconds::max());
    owes_outcome = false;
    if (auto cause = failure()) throw std::move(*cause);
    return report();
  }

  /// Hands the transfer over to the engine, if it is of a kind that can run on without an owner.
  /// Destroying the completion then doesn't wait.
  virtual void detach() {}

  const std::shared_ptr<engine_state> engine;
  /// Whether the program holds this transfer and has not been told its outcome. A failure then goes
  /// to `config::on_error` when the completion is destroyed.
  bool owes_outcome = false;

 protected:
  explicit completion(std::shared_ptr<engine_state> owner) : engine(std::move(owner)) {}

 private:
  friend struct wait_and_delete;

  // The next three functions may be called only once the transfer has ended.
  [[nodiscard]] virtual std::optional<error> failure() = 0;
  [[nodiscard]] virtual transfer_report report() = 0;
  virtual void tell_engine_of_failure() = 0;

  /// Makes the workers let go of the caller's memory while the process exits, with no CUDA call.
  virtual void abandon() {}
};

/// Destroys a completion once nothing touches the transfer's memory any more. In a forked child and
/// after our exit handler, CUDA and the workers are gone, so it leaks the completion instead.
struct wait_and_delete {
  void operator()(completion* ending) const {
    const process_phase phase = ending->engine->phase();
    if (phase == process_phase::exiting) ending->abandon();
    if (phase != process_phase::running) return;
    const live_ptr<completion> last(ending);
    ending->wait_for(completion::seconds::max());
    if (ending->owes_outcome) ending->tell_engine_of_failure();
  }
};

/// Null stands for a transfer that has already succeeded, or that was captured into a graph.
using completion_ptr = std::unique_ptr<completion, wait_and_delete>;

/// The completion of copies that were enqueued on a stream.
class stream_completion : public completion {
 public:
  stream_completion(std::shared_ptr<engine_state> owner, stream_place place)
      : completion(std::move(owner)), place_(place) {}

  bool wait_for(seconds limit) override { return progress.wait_for(limit); }

  void detach() override {
    engine->detached.adopt(std::move(progress), place_);
    progress = {};
  }

  operation progress;
  transfer_report summary;         ///< Everything but the time.
  std::optional<stopwatch> timer;  ///< Set if the call is timed.

 private:
  std::optional<error> failure() override {
    return progress.failed() ? std::optional(progress.failure()) : std::nullopt;
  }

  /// Adds to `summary` what is known only once the transfer has succeeded.
  virtual void complete_summary() {}

  transfer_report report() override {
    complete_summary();
    if (timer && engine->owner.alive()) {
      timer->wait();
      if (const auto taken = timer->elapsed()) summary.time = transfer_time(*taken);
    }
    return summary;
  }

  void tell_engine_of_failure() override { engine->detached.finish(progress); }
  void abandon() override { progress.abandon(); }

  stream_place place_;
};

CUFERRY_DETAIL_END
