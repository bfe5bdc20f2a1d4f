#pragma once

#include <cuferry/detail/cuda/device_clock.hpp>
#include <cuferry/detail/pipeline/job.hpp>
#include <cuferry/detail/plan/tuning.hpp>

#include <algorithm>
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

  /// For an idle stream: a timestamp on a private one, so that the wait for the copy engine counts.
  /// It can be held up until amid the moves, so `start` still takes its own. If the first move
  /// `passes` the copy engine, that one comes after it.
  void start_early(device_clock& clock, bool passes) {
    early_ = clock.blank();
    if (!clock.stamp_now(early_)) early_.reset();
    next_passes_ = passes;
  }

  /// Comes before each cargo.
  void expect(std::size_t bytes) { bytes_ += bytes; }

  /// For a call that turns out to wait before its first move.
  void restart() { early_.reset(); }

  /// Comes right before each move. `staged` is its job, if it has one.
  void before_move(CUstream stream, const std::shared_ptr<job>& staged = nullptr) {
    // A small copy moves in about the time that one more timestamp would take.
    const bool small = early_ && bytes_ <= tuning::max_small_copy;
    if (!std::exchange(next_passes_, false) && !small) start(stream, staged);
  }

  /// Takes the first timestamp on the transfer's own stream, unless it has been taken.
  void start(CUstream stream, const std::shared_ptr<job>& staged = nullptr) {
    if (!is_on() || started_) return;
    started_ = true;
    start_failed_ = driver().event_record(start_.get(), stream) != CUDA_SUCCESS;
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
    if (start_failed_ || end_ == nullptr) return std::nullopt;
    auto time = started_ ? device_clock::between(start_.get(), end_) : std::nullopt;
    if (time && lead_in_) *time += lead_in_->overhang();
    if (early_) time = std::max(time, device_clock::between(early_.get(), end_));
    if (time && lead_out_) *time += lead_out_->overhang();
    return time;
  }

 private:
  device_clock::timestamp early_;
  device_clock::timestamp start_;
  device_clock::timestamp own_end_;
  CUevent end_ = nullptr;
  bool started_ = false;
  bool start_failed_ = false;  // A later try would leave moves out.
  bool next_passes_ = false;
  std::size_t bytes_ = 0;
  std::shared_ptr<const job> lead_in_;
  std::shared_ptr<const job> lead_out_;
};

}  // namespace detail
CUFERRY_NAMESPACE_END
