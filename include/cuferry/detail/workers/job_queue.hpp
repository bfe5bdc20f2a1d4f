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

/// How far `to` is ahead of `from` in wrapping order; zero if `to` is not ahead.
inline std::size_t steps_between(std::uint32_t from, std::uint32_t to) {
  return static_cast<std::size_t>(std::max(0, static_cast<std::int32_t>(to - from)));
}

/// The two words of pinned memory through which a stream and the workers report their progress to
/// each other. The GPU writes `stream`, and the job queue writes `host`. The one exception is that
/// a calling thread may write `stream` while the stream has no write of its own pending.
struct flags {
  alignas(2 * cache_line) std::atomic<std::uint32_t> stream{initial_step};
  alignas(2 * cache_line) std::atomic<std::uint32_t> host{initial_step};
};

/// The workers' side of a ring: the ring's jobs in stream order, of which only the first runs.
/// Callers post jobs, and both workers and waiting callers run their slices. Nothing here calls
/// CUDA, because a CUDA call can block until a stream moves on, and that stream may be waiting for
/// this queue.
///
/// The slices that the stream has made ready are *on offer*. Taking a slice and finishing it cost
/// one atomic operation each, so the lock is needed only once or twice for each chunk.
class job_queue {
 public:
  /// Gives the queue its flags, which must happen before the first `post`. The flags must stay
  /// mapped even after `detach`, because a polling thread may still read them.
  void attach(flags& shared) {
    flags_ = &shared;
    last_posted_step_ = initial_step;
  }

  /// Call this only once all jobs have been released. The thread that released the last job may
  /// still hold the lock and be about to write the host's flag, so this waits for that thread.
  /// Afterwards no thread writes the flags.
  void detach() { const std::scoped_lock last_holder_has_left(lock_); }

  /// Sets both flags back to `initial_step`. All jobs must have been released, and the stream must
  /// have no gate of theirs left to pass.
  void start_over() {
    const std::scoped_lock lock(lock_);
    flags_.load()->stream = initial_step;
    flags_.load()->host = initial_step;
    last_posted_step_ = initial_step;
    if (closed_) open_all_gates();
  }

  [[nodiscard]] bool stream_reached(std::uint32_t step) const {
    return steps_between(flags_.load()->stream, step) == 0;
  }

  /// How many steps the workers' flag is short of `step`; zero once it has reached `step`.
  [[nodiscard]] std::size_t host_steps_until(std::uint32_t step) const {
    return steps_between(flags_.load()->host, step);
  }

  /// Writes the stream's flag from the host, which saves enqueuing that write. The stream must be
  /// known to have got to `step`, and to have no write pending, which would overwrite this one.
  void stand_in_for_stream(std::uint32_t step) { flags_.load()->stream = step; }

  [[nodiscard]] std::uint32_t last_posted_step() const { return last_posted_step_; }

  [[nodiscard]] bool busy() const { return threads_ != 0; }

  [[nodiscard]] bool urgent() const { return urgent_.load(std::memory_order_relaxed); }

  /// How many threads could work on this queue now.
  [[nodiscard]] int demand() const {
    return std::min(threads_.load(), static_cast<int>(offer_.load().left()));
  }

  void post(const std::shared_ptr<job>& work) {
    const std::scoped_lock lock(lock_);
    jobs_.push_back(work);
    last_posted_step_ = work->last_step();
    if (closed_) {
      stop(*work);
      // The queue may have been attached to fresh flags after it was closed, and then the gates
      // that `close` opened were those of the old flags.
      if (jobs_.size() == 1) open_all_gates();
    }
    advance();
  }

  /// Takes a slice if one is on offer. The caller must `run` the slice without delay and without a
  /// CUDA call in between, because no other thread can run it and the stream may be waiting for it.
  std::optional<std::uint32_t> claim() {
    if (offer_.load().left() == 0) return std::nullopt;
    const auto seen = offer_.take();
    return seen.left() != 0 ? std::optional(seen.next) : std::nullopt;
  }

  /// Puts more slices on offer, if all offered slices have been taken and the stream has made more
  /// chunks ready. Returns whether this call did so.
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

  /// Calls the workers off `work`, and returns once they have let go of the caller's memory. The
  /// gates at which the stream waits for `work` open once the jobs ahead of it have finished.
  void cancel(job& work) {
    {
      const std::scoped_lock lock(lock_);
      stop(work);
      advance();
    }
    for (backoff wait; !work.released();) wait.pause();
  }

  /// For the process's exit: calls the workers off every job, including those posted later, and
  /// opens all gates. Returns whether that cut a job short.
  ///
  /// It waits for the workers to let go, but only for `exit_patience`. A thread that `exit` has
  /// interrupted inside a slice, or while it held the lock, would never let go.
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

  /// Sets the workers' flag far ahead, in wrapping order, of every step that a gate waits for or
  /// will wait for.
  void open_all_gates() {
    if (flags* const shared = flags_) shared->host = shared->stream + (1U << 30);
  }

  /// Skips the slices of `work` that no thread has taken yet. If none was ever taken, the job is
  /// released at once, even behind other jobs. The lock must be held.
  void stop(job& work) {
    if (work.released()) return;
    std::uint32_t taken = work.first_slice_[work.offered_chunks_];
    if (&work == jobs_.front().get()) taken -= offer_.exchange({}).left();
    work.skip_from(taken);
    if (taken == 0) work.release(job::outcome::cut_short);
  }

  /// Tells the stream of finished chunks, retires finished jobs, and updates the members that idle
  /// threads poll. The lock must be held.
  void advance() {
    // The skipped slices of a cancelled job count as finished, so this loop opens that job's gates
    // too. It therefore opens no later job's gates, and none before the earlier jobs are done.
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

  // Idle threads poll the atomics in this group without the lock. `advance` keeps the first three
  // up to date for the first job: the step of the stream that makes its next chunk ready, how many
  // threads it can use (zero if there is no job), and whether it is urgent.
  alignas(cache_line) std::atomic<std::uint64_t> awaited_step_{no_step};
  std::atomic<int> threads_{0};
  std::atomic<bool> urgent_{false};
  std::atomic<flags*> flags_{nullptr};
  // The job whose slices were offered last. `run` reads this without the lock, which is safe
  // because the pointer doesn't change, and the job isn't freed, while one of its slices is taken.
  job* offering_ = nullptr;

  // Guards `jobs_`, the progress of those jobs, and the renewal of the offer. It is never held
  // while a slice runs.
  alignas(cache_line) spin_lock lock_;
  std::list<std::shared_ptr<job>> jobs_;
  std::atomic<std::uint32_t> last_posted_step_{initial_step};
  std::atomic<bool> closed_{false};
};

CUFERRY_DETAIL_END
