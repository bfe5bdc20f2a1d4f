#pragma once

#include <cuferry/detail/cuda/event_pool.hpp>
#include <cuferry/detail/pipeline/traffic.hpp>
#include <cuferry/detail/plan/tuning.hpp>

#include <chrono>
#include <cstddef>
#include <optional>

CUFERRY_NAMESPACE_BEGIN
namespace detail {

/// Measures how long a copy waited for its route, not counting earlier work on its stream.
///
/// It goes by when the copy was last seen running. So a thread that looks late, or is preempted,
/// never blames the route.
class lag_watch {
 public:
  using clock = lag_history::clock;

  /// Comes right before the copy is enqueued.
  lag_watch(lag_record& record_in, direction way, route via, std::size_t bytes, CUstream stream,
            event_pool& events)
      : record_(&record_in), way_(way), via_(via), moving_(bytes / tuning::slowest_bytes_per_ns) {
    if (driver().stream_query(stream) == CUDA_SUCCESS) return;
    turn_ = events.take();
    record(turn_, stream);
  }

  /// The copy was not over at `when`.
  void seen_running(clock::time_point when, const context& owner) {
    if (start_) {
      lag_ = when - *start_ - moving_;
    } else if (!turn_ || (owner.alive() && has_its_turn())) {
      start_ = clock::now();
    }
  }

  void report() const {
    if (lag_) record_->note(way_, via_, *lag_);
  }

 private:
  [[nodiscard]] bool has_its_turn() const {
    const relaxed_capture relaxed;
    return driver().event_query(turn_.get()) == CUDA_SUCCESS;
  }

  lag_record* record_;
  direction way_;
  route via_;
  std::chrono::nanoseconds moving_;  // The most that the bytes themselves should take.
  event_pool::event turn_;           // Recorded before the copy, unless the stream was idle.
  std::optional<clock::time_point> start_;
  std::optional<clock::duration> lag_;
};

}  // namespace detail
CUFERRY_NAMESPACE_END
