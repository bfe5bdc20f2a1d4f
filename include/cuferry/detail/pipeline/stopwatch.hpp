#pragma once

#include <cuferry/detail/cuda/device_clock.hpp>
#include <cuferry/detail/pipeline/cargo.hpp>
#include <cuferry/detail/pipeline/device_stage.hpp>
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
/// A timestamp waits for the copy engine that its stream last used. So ours come right behind a
/// move or behind earlier work, and the workers time what they do before and after the moves. A
/// failure only loses the measurement.
class stopwatch {
 public:
  using host_clock = std::chrono::steady_clock;

  /// One that is off, and enqueues nothing.
  stopwatch() = default;

  explicit stopwatch(device_clock& clock) : start_(clock.blank()) {}

  [[nodiscard]] bool is_on() const { return static_cast<bool>(start_); }
  [[nodiscard]] bool has_started() const { return started_; }
  [[nodiscard]] bool started_early() const { return called_.has_value(); }

  /// For an idle stream, where nothing may stand ahead of the first move: a timestamp on a private
  /// one. That can be held up, so one more follows the first move.
  void start_early(device_clock& clock) {
    called_ = seen_running_ = host_clock::now();
    early_ = clock.blank();
    if (!clock.stamp_now(early_)) early_.reset();
    first_move_ = true;
  }

  /// For a call that turns out to wait before its first move.
  void restart() {
    early_.reset();
    called_.reset();
    first_move_ = false;
  }

  /// Does `load.move`, which it may cut in two if it `started_early`. `staged` is its job, if any.
  void move(const cargo& load, const device_stage& stage, std::size_t offset, std::byte* slot,
            std::size_t bytes, const std::shared_ptr<job>& staged = nullptr) {
    std::size_t head = 0;
    if (std::exchange(first_move_, false)) {
      // The driver sees an overrun only if it is uncut. A second launch would wait for an SM again.
      const bool cuts = load.local && stage.kernels == nullptr && bytes >= 2 * tuning::timing_head;
      head = cuts ? tuning::timing_head : bytes;
      load.move(stage, offset, slot, head);
      if (!cuts) return;
    }
    start(stage.stream, staged);
    load.move(stage, offset + head, slot != nullptr ? slot + head : nullptr, bytes - head);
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

  /// The work was not over at `when`.
  void seen_running(host_clock::time_point when) { seen_running_ = when; }

  /// What the timestamps say of work that has ended, in a context that is alive.
  [[nodiscard]] std::optional<std::chrono::nanoseconds> stamped() const {
    if (start_failed_ || end_ == nullptr) return std::nullopt;
    auto time = started_ ? device_clock::between(start_.get(), end_) : std::nullopt;
    if (time && lead_in_) *time += lead_in_->overhang();
    if (early_) time = std::max(time, device_clock::between(early_.get(), end_));
    if (time && lead_out_) *time += lead_out_->overhang();
    return time;
  }

  /// The same, but no less than the host has seen, in case the private stream was held up.
  [[nodiscard]] std::optional<std::chrono::nanoseconds> elapsed() const {
    if (!called_) return stamped();
    return std::max(stamped(), std::optional(seen_running_ - *called_));
  }

 private:
  device_clock::timestamp early_;
  device_clock::timestamp start_;
  device_clock::timestamp own_end_;
  CUevent end_ = nullptr;
  bool started_ = false;
  bool start_failed_ = false;  // A later try would leave moves out.
  bool first_move_ = false;
  std::optional<host_clock::time_point> called_;
  host_clock::time_point seen_running_;
  std::shared_ptr<const job> lead_in_;
  std::shared_ptr<const job> lead_out_;
};

}  // namespace detail
CUFERRY_NAMESPACE_END
