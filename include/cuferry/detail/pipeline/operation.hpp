#pragma once

#include <cuferry/core/owned.hpp>
#include <cuferry/detail/cuda/context.hpp>
#include <cuferry/detail/cuda/event_pool.hpp>
#include <cuferry/detail/host/backoff.hpp>
#include <cuferry/detail/pipeline/crew.hpp>
#include <cuferry/detail/pipeline/lag_watch.hpp>
#include <cuferry/detail/pipeline/stopwatch.hpp>
#include <cuferry/detail/plan/tuning.hpp>

#include <algorithm>
#include <chrono>
#include <memory>
#include <optional>
#include <thread>
#include <utility>

CUFERRY_NAMESPACE_BEGIN
namespace detail {

/// Where a staged transfer's host stage runs.
struct posted_job {
  std::shared_ptr<job> work;
  lane* where = nullptr;
  crew* workers = nullptr;
};

/// Follows one enqueued transfer to its end, after which nothing touches the caller's memory. The
/// engine must outlive it, and one thread at a time may use it.
class operation {
 public:
  using seconds = std::chrono::duration<double>;

  /// One that has ended well.
  operation() = default;

  /// `done` was recorded after the transfer. A copy that the driver does has no job.
  operation(const context& owner, event_pool::event done, posted_job staged = {})
      : owner_(owner),
        done_(std::move(done)),
        staged_(std::move(staged)),
        status_(CUDA_ERROR_NOT_READY) {}

  CUFERRY_OUT_OF_LINE operation(operation&&) noexcept = default;
  CUFERRY_OUT_OF_LINE operation& operator=(operation&&) noexcept = default;
  CUFERRY_OUT_OF_LINE ~operation() = default;

  /// Has whoever waits for the transfer measure its lag.
  void watch(std::optional<lag_watch> lag) {
    if (!ended()) watch_ = std::move(lag);
  }

  /// `timer` covers the whole call, which may be this `alone` or have earlier operations.
  void time_with(const context& owner, stopwatch timer, bool alone) {
    owner_ = owner;
    timer_ = std::move(timer);
    timer_.seen_running(backoff::clock::now());
    alone_ = alone;
  }

  /// Makes this stand for `earlier` too, which is ahead of it on the same stream.
  void follow(owned<operation> earlier) {
    earlier_ = std::move(earlier);
    if (ended()) end_earlier();
  }

  [[nodiscard]] bool ended() const { return status_ != CUDA_ERROR_NOT_READY; }

  /// Whether it has ended by now, well or not.
  bool poll() { return look(backoff::clock::now(), true); }

  /// Like `poll`, but waits up to `limit`, and copies beside the workers meanwhile.
  bool wait_for(seconds limit = seconds::max()) {
    if (ended()) return true;
    const auto start = backoff::clock::now();
    backoff idle(tuning::caller_spin);
    for (;;) {
      const auto now = backoff::clock::now();
      const seconds left = limit - (now - start);
      const bool last_look = left <= seconds::zero();
      // A GPU fault shows only in a CUDA call. Flags just stop coming.
      if (look(now, last_look || idle.waited() >= tuning::fault_check_delay)) return true;
      if (last_look) return false;
      if (staged_.work && staged_.workers->help(*staged_.where)) {
        idle.reset();
      } else if (!idle.spin()) {
        std::this_thread::sleep_for(std::min<seconds>(idle.nap_time(), left));
      }
    }
  }

  /// Makes the workers let go while the process exits, with no CUDA call.
  void abandon() const {
    for (const operation* each = this; each != nullptr; each = each->earlier_.get()) {
      if (each->staged_.work && !each->staged_.work->released()) each->staged_.where->close();
    }
  }

  /// These are for an operation that has ended.
  [[nodiscard]] std::optional<std::chrono::nanoseconds> elapsed() const {
    return timer_.is_on() && owner_.alive() ? timer_.elapsed() : std::nullopt;
  }

  [[nodiscard]] bool failed() const { return status_ != CUDA_SUCCESS; }

  /// A device reset takes along the event that alone could tell how the driver's copy went.
  [[nodiscard]] bool surely_failed() const {
    return failed() && (status_ != CUDA_ERROR_CONTEXT_IS_DESTROYED || staged_.work);
  }

  [[nodiscard]] CUFERRY_COLD error failure() const {
    return process::surely([&] { return cuda_error(status_, "a transfer did not complete"); });
  }

 private:
  /// The stream has passed them or failed, so their events tell at once.
  void end_earlier() {
    for (; earlier_; earlier_ = std::move(earlier_->earlier_)) {
      while (!earlier_->ended()) earlier_->check_event();
      if (!failed()) status_ = earlier_->status_;
    }
  }

  bool look(backoff::clock::time_point now, bool for_faults) {
    if (ended()) return true;
    if (!check_flags() && (for_faults || !staged_.work)) check_event();
    if (ended()) {
      end_earlier();
    } else {
      timer_.seen_running(now);
    }
    if (watch_ && owner_.alive()) {
      if (ended()) {
        watch_->report(alone_ ? timer_.stamped() : std::nullopt);
      } else {
        watch_->seen_running(now);
      }
    }
    return ended();
  }

  /// Flags tell of the end sooner than the event, and without taking the driver's locks.
  bool check_flags() {
    const job* const work = staged_.work.get();
    if (work == nullptr || !work->released() || work->cut_short()) return false;
    if (work->way == direction::upload && !staged_.where->stream_reached(work->last_step())) {
      return false;
    }
    status_ = CUDA_SUCCESS;
    return true;
  }

  void check_event() {
    CUresult status = CUDA_ERROR_CONTEXT_IS_DESTROYED;
    if (owner_.alive()) {
      // An event knows its context, so that need not be current.
      const relaxed_capture relaxed;
      status = driver().event_query(done_.get());
    }
    if (status == CUDA_ERROR_NOT_READY) return;
    if (staged_.work) {
      staged_.where->cancel(*staged_.work);
      // Only the process's exit cuts a job short while its stream is sound.
      if (status == CUDA_SUCCESS && staged_.work->cut_short()) status = CUDA_ERROR_DEINITIALIZED;
    }
    status_ = status;
  }

  context owner_;
  event_pool::event done_;
  posted_job staged_;
  std::optional<lag_watch> watch_;
  stopwatch timer_;
  bool alone_ = false;
  owned<operation> earlier_;
  CUresult status_ = CUDA_SUCCESS;
};

}  // namespace detail
CUFERRY_NAMESPACE_END
