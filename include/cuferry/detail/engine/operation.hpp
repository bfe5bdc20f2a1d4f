#pragma once

#include <cuferry/detail/common/tuning.hpp>
#include <cuferry/detail/cuda/context.hpp>
#include <cuferry/detail/cuda/event_pool.hpp>
#include <cuferry/detail/engine/index_faults.hpp>
#include <cuferry/detail/engine/lag_watch.hpp>
#include <cuferry/detail/os/backoff.hpp>
#include <cuferry/detail/workers/worker_team.hpp>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <thread>
#include <utility>

CUFERRY_DETAIL_BEGIN

/// A staged transfer's job, with the queue and the team that run it.
struct posted_job {
  std::shared_ptr<job> work;
  job_queue* queue = nullptr;
  worker_team* workers = nullptr;
  /// Recorded behind the job's work on the stream. The ring shares this event, to tell when its
  /// memory is free.
  shared_event done{};
};

/// Follows one enqueued transfer to its end, after which nothing touches the caller's memory. The
/// engine must outlive it, and one thread at a time may use it.
class operation {
 public:
  using seconds = std::chrono::duration<double>;

  /// An operation that has already ended with success.
  operation() = default;

  /// Follows a transfer that has no job for the workers. `done` was recorded behind the transfer.
  operation(const context& owner, event_pool::event done)
      : owner_(owner), done_(std::move(done)), status_(CUDA_ERROR_NOT_READY) {}

  operation(const context& owner, posted_job staged)
      : owner_(owner), staged_(std::move(staged)), status_(CUDA_ERROR_NOT_READY) {}

  operation(operation&&) noexcept = default;
  operation& operator=(operation&&) noexcept = default;
  ~operation() = default;

  /// Has the threads that poll or wait for the transfer measure its lag with `lag`.
  void watch(std::unique_ptr<lag_watch> lag) { watch_ = std::move(lag); }

  /// Makes the operation fail if its kernels have marked a bad index in `word`.
  void check_indices(fault_word_pool::word word) { fault_word_ = std::move(word); }

  [[nodiscard]] bool is_watched() const { return static_cast<bool>(watch_); }

  /// Whether the operation consists of only an event, so that any later event on the same stream
  /// can stand for it.
  [[nodiscard]] bool is_plain() const {
    return done_ && !watch_ && !fault_word_ && !earlier_ && bad_index_ == 0;
  }

  /// Whether workers may yet touch the caller's memory.
  [[nodiscard]] bool needs_workers() const {
    return earlier_ || (staged_.work && !staged_.work->released());
  }

  /// Makes this operation end only once `earlier` has ended too, and fail if `earlier` fails. The
  /// two may be on different streams.
  void follow(std::unique_ptr<operation> earlier) { earlier_ = std::move(earlier); }

  [[nodiscard]] bool ended() const { return !earlier_ && status_ != CUDA_ERROR_NOT_READY; }

  /// Returns whether the operation has ended by now, with success or failure. It doesn't wait.
  bool poll() { return look(true); }

  /// Like `poll`, but waits up to `limit`, and copies beside the workers meanwhile.
  bool wait_for(seconds limit = seconds::max()) {
    return wait_until(limit, [] { return false; });
  }

  /// Waits until the workers have let go of the caller's memory, while the stream may go on.
  void wait_for_host_stage() {
    wait_until(seconds::max(), [this] { return !staged_.work || staged_.work->released(); });
  }

  /// Makes the workers let go while the process exits, with no CUDA call.
  void abandon() const {
    for (const operation* each = this; each != nullptr; each = each->earlier_.get()) {
      if (each->staged_.work && !each->staged_.work->released()) each->staged_.queue->close();
    }
  }

  /// This and the next two functions have a meaning only once the operation has ended.
  [[nodiscard]] bool failed() const { return status_ != CUDA_SUCCESS; }

  /// Like `failed`, but leaves out the case in which the outcome is unknown. A device reset
  /// destroys the event that alone could tell whether the last DMA finished. So after a reset, the
  /// transfer has surely failed only if its job was cut short.
  [[nodiscard]] bool surely_failed() const {
    return failed() && (status_ != CUDA_ERROR_CONTEXT_IS_DESTROYED ||
                        (staged_.work && staged_.work->cut_short()));
  }

  [[nodiscard]] CUFERRY_COLD error failure() const {
    return error_or_spare([&] {
      return bad_index_ != 0 ? bad_index_error(bad_index_)
                             : cuda_error(status_, "a transfer did not complete");
    });
  }

 private:
  template <class Enough>
  bool wait_until(seconds limit, const Enough& enough) {
    if (ended()) return true;
    const bool limited = limit != seconds::max();
    const auto start = limited ? backoff::clock::now() : backoff::clock::time_point();
    backoff idle(tuning::caller_spin);
    while (!enough()) {
      const seconds left = limited ? limit - seconds(backoff::clock::now() - start) : limit;
      const bool last_look = left <= seconds::zero();
      // After a GPU fault the stream just stops writing its flag, and only a CUDA call reveals the
      // fault. So query the event too, once the wait has gone on for a while or is about to end.
      if (look(last_look || idle.waited() >= tuning::fault_check_delay)) return true;
      if (last_look) return false;
      if (help()) {
        idle.reset();
      } else if (!idle.spin()) {
        std::this_thread::sleep_for(std::min<seconds>(idle.nap_time(), left));
      } else if (staged_.work && !staged_.work->released()) {
        staged_.workers->lend_cpu();
      }
    }
    return true;
  }

  /// Runs one slice of this operation's job or of an earlier operation's, if one is ready.
  [[nodiscard]] bool help() const {
    for (const operation* each = this; each != nullptr; each = each->earlier_.get()) {
      const posted_job& staged = each->staged_;
      if (staged.work && !staged.work->released() && staged.workers->help(*staged.queue))
        return true;
    }
    return false;
  }

  /// Returns whether this operation and all earlier ones have ended. It checks the earliest first,
  /// and drops each that has ended. `for_faults` has it query a job's event even while the workers
  /// are not done, which is the only way to notice a GPU fault.
  bool look(bool for_faults) {
    while (earlier_) {
      operation* follower = this;
      while (follower->earlier_->earlier_) follower = follower->earlier_.get();
      operation& earliest = *follower->earlier_;
      if (!earliest.look_alone(for_faults)) return false;
      follower->earlier_status_ = earliest.status_;
      follower->bad_index_ = earliest.bad_index_;
      follower->earlier_.reset();
    }
    return look_alone(for_faults);
  }

  bool look_alone(bool for_faults) {
    if (status_ == CUDA_ERROR_NOT_READY) {
      const auto now = watch_ ? backoff::clock::now() : backoff::clock::time_point();
      const job* const work = staged_.work.get();
      const bool released = work == nullptr || work->released();
      // The workers do the last part of a download, so their finishing shows that it is over, and
      // no CUDA call is needed.
      if (work != nullptr && released && work->way == direction::download && !work->cut_short()) {
        status_ = CUDA_SUCCESS;
      } else if (released || for_faults) {
        check_event();
      }
      const bool running = status_ == CUDA_ERROR_NOT_READY;
      if (watch_ && owner_.alive()) running ? watch_->seen_running(now) : watch_->report();
      if (running) return false;
      if (status_ == CUDA_SUCCESS && fault_word_ && *fault_word_ != 0) {
        bad_index_ = *fault_word_;
        status_ = CUDA_ERROR_INVALID_VALUE;
      }
    }
    if (status_ == CUDA_SUCCESS) status_ = earlier_status_;
    return true;
  }

  void check_event() {
    CUresult status = CUDA_ERROR_CONTEXT_IS_DESTROYED;
    if (owner_.alive()) {
      // An event can be queried without its context being current.
      const relaxed_capture relaxed;
      status = driver().event_query(staged_.work ? staged_.done.get() : done_.get());
    }
    if (status == CUDA_ERROR_NOT_READY) return;
    if (staged_.work) {
      // In an ungated download the stream doesn't wait for the last slots to be drained, so the
      // event can pass before the job is done.
      if (status == CUDA_SUCCESS && !staged_.work->released()) return;
      if (status != CUDA_SUCCESS) staged_.queue->cancel(*staged_.work);
      // If the stream has no error, only the process's exit can have cut the job short.
      if (status == CUDA_SUCCESS && staged_.work->cut_short()) status = CUDA_ERROR_DEINITIALIZED;
    }
    status_ = status;
  }

  context owner_;
  event_pool::event done_;
  posted_job staged_;
  std::unique_ptr<lag_watch> watch_;
  std::unique_ptr<operation> earlier_;
  fault_word_pool::word fault_word_;
  std::uint64_t bad_index_ = 0;  // The mark of this operation or an earlier one, or zero.
  CUresult status_ = CUDA_SUCCESS;
  CUresult earlier_status_ = CUDA_SUCCESS;  // The outcome of the earlier operations, once dropped.
};

CUFERRY_DETAIL_END
