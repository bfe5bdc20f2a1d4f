#pragma once

#include <cuferry/detail/cuda/device_clock.hpp>
#include <cuferry/detail/pipeline/job.hpp>
#include <cuferry/detail/plan/tuning.hpp>

#include <chrono>
#include <cstddef>
#include <memory>
#include <optional>
#include <utility>

CUFERRY_NAMESPACE_BEGIN
namespace detail {

/// Times a call's work without the wait for earlier work, however late anybody looks.
///
/// A timestamp on a stream that last did DMA waits for the copy engine. So ours stand right beside
/// a move, which needs the engine anyway, and the workers time what they do before and after those.
/// A failure only loses the measurement.
class stopwatch {
 public:
  /// One that is off, and enqueues nothing.
  stopwatch() = default;

  explicit stopwatch(device_clock& clock) : start_(clock.blank()) {}

  [[nodiscard]] bool is_on() const { return static_cast<bool>(start_); }
  [[nodiscard]] bool has_started() const { return started_; }

  /// For an idle stream. This way, the time includes the wait for the copy engine.
  void start_now(device_clock& clock) {
    started_ = clock.stamp_now(start_);
    if (started_) unconfirmed_ = &clock;
  }

  /// Gives up the timestamp of `start_now` if it is held up, since it could fall amid the moves.
  void confirm_start() {
    if (device_clock* const clock = std::exchange(unconfirmed_, nullptr)) {
      started_ = clock->await(start_, tuning::timestamp_patience);
    }
  }

  /// Comes before each cargo.
  void expect(std::size_t bytes) { bytes_ += bytes; }

  /// For a call that turns out to wait before its first move.
  void restart() {
    started_ = false;
    unconfirmed_ = nullptr;
  }

  /// Comes right before each cargo's first move. `staged` is its job, if it has one.
  void start(CUstream stream, const std::shared_ptr<job>& staged = nullptr) {
    // Less than this moves in about the time that confirming takes.
    if (bytes_ > tuning::max_small_copy) confirm_start();
    if (!is_on() || started_) return;
    started_ = driver().event_record(start_.get(), stream) == CUDA_SUCCESS;
    if (staged && staged->way == direction::upload) lead_in_ = staged;
  }

  /// Comes right after each cargo's last move.
  void stop(CUstream stream, const std::shared_ptr<job>& staged = nullptr) {
    if (!is_on()) return;
    const bool recorded = driver().event_record(own_end_.get(), stream) == CUDA_SUCCESS;
    stop_at(recorded ? own_end_.get() : nullptr);
    if (staged && staged->way == direction::download) lead_out_ = staged;
  }

  /// Comes before a `stop`, which must not throw.
  void prepare_stop(device_clock& clock) {
    if (is_on() && !own_end_) own_end_ = clock.blank();
  }

  /// The same with a timestamp that has been recorded, and outlives this.
  void stop_at(CUevent end) {
    end_ = end;
    lead_out_.reset();
  }

  /// For work that has ended, in a context that is alive.
  [[nodiscard]] std::optional<std::chrono::nanoseconds> elapsed() const {
    auto time =
        started_ && end_ != nullptr ? device_clock::between(start_.get(), end_) : std::nullopt;
    if (time && lead_in_) *time += lead_in_->overhang();
    if (time && lead_out_) *time += lead_out_->overhang();
    return time;
  }

 private:
  device_clock::timestamp start_;
  device_clock::timestamp own_end_;
  CUevent end_ = nullptr;
  bool started_ = false;
  device_clock* unconfirmed_ = nullptr;  // Set while it may have yet to take `start_`.
  std::size_t bytes_ = 0;
  std::shared_ptr<const job> lead_in_;
  std::shared_ptr<const job> lead_out_;
};

}  // namespace detail
CUFERRY_NAMESPACE_END
