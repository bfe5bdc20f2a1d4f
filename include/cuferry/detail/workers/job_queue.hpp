#pragma once

#include <cuferry/detail/common/arithmetic.hpp>
#include <cuferry/detail/os/process.hpp>
#include <cuferry/detail/os/spin_lock.hpp>
#include <cuferry/detail/workers/job.hpp>
#include <cuferry/detail/workers/ticket_range.hpp>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>

CUFERRY_DETAIL_BEGIN

/// Steps start just short of wrapping, so that a mistake about wrapping shows at once.
inline constexpr std::uint32_t initial_step = UINT32_MAX - 20;

/// How far `to` is ahead of `from` in wrapping order; zero if it isn't.
inline std::size_t steps_between(std::uint32_t from, std::uint32_t to) {
  return static_cast<std::size_t>(std::max(0, static_cast<std::int32_t>(to - from)));
}

/// The pinned words through which a stream and the workers talk. Each has one writing side,
/// except that a caller stands in for a stream that has no writes pending.
struct flags {
  alignas(2 * cache_line) std::atomic<std::uint32_t> stream{initial_step};
  alignas(2 * cache_line) std::atomic<std::uint32_t> host{initial_step};
};

/// The workers' side of a ring: its jobs in stream order, of which only the first runs. Nothing
/// here calls CUDA, and the lock is never held while bytes move.
///
/// The slices that the stream has made ready are *on offer*. Taking one and finishing it cost an
/// atomic operation each. The lock is needed only once or twice a chunk.
class job_queue {
 public:
  /// Comes before the first `post`. A thread may still read the flags after `detach`.
  void attach(flags& shared) {
    flags_ = &shared;
    last_posted_step_ = initial_step;
  }

  /// For a queue whose jobs have all been released. Afterwards no thread writes its flags.
  void detach() { const std::scoped_lock last_holder_has_left(lock_); }

  [[nodiscard]] bool stream_reached(std::uint32_t step) const {
    return steps_between(flags_.load()->stream, step) == 0;
  }

  /// How far the workers are from `step`; zero once they are there.
  [[nodiscard]] std::size_t host_steps_until(std::uint32_t step) const {
    return steps_between(flags_.load()->host, step);
  }

  /// Writes the stream's flag, for a stream that is known to be there and to have no write pending.
  void stand_in_for_stream(std::uint32_t step) { flags_.load()->stream = step; }

  [[nodiscard]] std::uint32_t last_posted_step() const { return last_posted_step_; }

  [[nodiscard]] bool busy() const { return threads_ != 0; }

  [[nodiscard]] bool urgent() const { return urgent_.load(std::memory_order_relaxed); }

  /// How many threads could work here now.
  [[nodiscard]] int demand() const {
    return std::min(threads_.load(), static_cast<int>(offer_.load().left()));
  }

  void post(const std::shared_ptr<job>& work) {
    const std::scoped_lock lock(lock_);
    jobs_.push_back(work);
    last_posted_step_ = work->last_step();
    if (closed_) {
      stop(*work);
      // The queue may have been attached after it was closed.
      if (jobs_.size() == 1) open_all_gates();
    }
    advance();
  }

  /// Takes a slice if one is on offer. The caller must `run` it without delay.
  std::optional<std::uint32_t> claim() {
    if (offer_.load().left() == 0) return std::nullopt;
    const auto seen = offer_.take();
    return seen.left() != 0 ? std::optional(seen.next) : std::nullopt;
  }

  /// Puts more slices on offer, if all have been taken and the stream has moved on. Returns whether
  /// this thread was the one that did.
  bool renew_offer() {
    if (!stream_has_moved_on()) return false;
    const std::unique_lock lock(lock_, std::try_to_lock);
    if (!lock || !stream_has_moved_on() || offer_.load().left() != 0) return false;
    job& work = *jobs_.front();
    std::size_t& offered = work.offered_chunks_;
    const std::uint32_t first = work.first_slice_[offered];
    while (offered < work.chunks.size() && stream_reached(work.step_before(offered))) ++offered;
    if (offering_ != &work) offering_ = &work;
    offer_.exchange({first, work.first_slice_[offered]});
    advance();
    return true;
  }

  void run(std::uint32_t slice) noexcept {
    if (!offering_->run(slice)) return;
    const std::scoped_lock lock(lock_);
    advance();
  }

  /// Calls the workers off `work`, and returns once they have let go. Its gates open in its turn.
  void cancel(job& work) {
    {
      const std::scoped_lock lock(lock_);
      stop(work);
      advance();
    }
    for (backoff wait; !work.released();) wait.pause();
  }

  /// Calls the workers off every job, now and later, and opens all gates. It returns once they have
  /// let go, or after a time: `exit` may have interrupted a slice, or the lock's holder. Tells
  /// whether it cut a job short.
  CUFERRY_COLD bool close() {
    closed_ = true;
    bool had_work = busy();
    backoff wait;
    std::unique_lock lock(lock_, std::defer_lock);
    while (!lock.try_lock() && wait.waited() < exit_patience) wait.pause();
    if (lock) {
      had_work = !jobs_.empty();
      for (const auto& work : jobs_) stop(*work);
      advance();
      lock.unlock();
    }
    while (busy() && wait.waited() < exit_patience) wait.pause();
    open_all_gates();
    return had_work;
  }

 private:
  static constexpr std::uint64_t no_step = UINT64_MAX;

  [[nodiscard]] bool stream_has_moved_on() const {
    const std::uint64_t step = awaited_step_.load(std::memory_order_relaxed);
    return step != no_step && stream_reached(static_cast<std::uint32_t>(step));
  }

  /// Goes far ahead, in wrapping order, of every step that is or will be enqueued.
  void open_all_gates() {
    if (flags* const shared = flags_) shared->host = shared->stream + (1U << 30);
  }

  void stop(job& work) {
    if (work.released()) return;
    std::uint32_t taken = work.first_slice_[work.offered_chunks_];
    if (&work == jobs_.front().get()) taken -= offer_.exchange({}).left();
    work.skip_from(taken);
    if (taken == 0) work.release(job::outcome::cut_short);
  }

  /// Tells the stream of finished chunks, retires finished jobs, and says what comes next.
  void advance() {
    // A cancelled job opens its gates this way too. So it opens only its own, and only in its turn.
    for (; !jobs_.empty(); jobs_.pop_front()) {
      job& work = *jobs_.front();
      std::size_t done = work.finished_chunks_;
      while (done < work.chunks.size() && work.unfinished_[done].slices == 0) ++done;
      if (done == work.finished_chunks_) break;
      work.finished_chunks_ = done;
      const bool closed = closed_;
      const bool whole = done == work.chunks.size();
      if (whole)
        work.release(work.skipped_ || closed ? job::outcome::cut_short : job::outcome::complete);
      if (!closed) flags_.load()->host.store(work.step(done), std::memory_order_release);
      if (!whole) break;
    }
    const job* const work = jobs_.empty() ? nullptr : jobs_.front().get();
    const bool more = work != nullptr && work->offered_chunks_ < work->chunks.size();
    awaited_step_.store(more ? work->step_before(work->offered_chunks_) : no_step,
                        std::memory_order_relaxed);
    urgent_.store(work != nullptr && work->urgent, std::memory_order_relaxed);
    threads_ = work != nullptr ? work->threads : 0;
  }

  alignas(cache_line) ticket_range offer_;

  // Polled by every idle thread, and written under the lock.
  alignas(cache_line) std::atomic<std::uint64_t> awaited_step_{no_step};
  std::atomic<int> threads_{0};
  std::atomic<bool> urgent_{false};
  std::atomic<flags*> flags_{nullptr};
  job* offering_ = nullptr;  // Neither written nor freed while one of its slices is taken.

  alignas(cache_line) spin_lock lock_;
  std::list<std::shared_ptr<job>> jobs_;
  std::atomic<std::uint32_t> last_posted_step_{initial_step};
  std::atomic<bool> closed_{false};
};

CUFERRY_DETAIL_END
