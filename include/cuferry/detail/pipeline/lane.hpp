#pragma once

#include <cuferry/core/arithmetic.hpp>
#include <cuferry/detail/host/process.hpp>
#include <cuferry/detail/host/spin_lock.hpp>
#include <cuferry/detail/host/ticket_range.hpp>
#include <cuferry/detail/pipeline/job.hpp>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>

CUFERRY_NAMESPACE_BEGIN
namespace detail {

/// Steps start just short of wrapping, so that a mistake about wrapping shows at once.
inline constexpr std::uint32_t initial_step = UINT32_MAX - 20;

/// How far `to` is ahead of `from` in wrapping order; zero if it isn't.
inline std::size_t steps_between(std::uint32_t from, std::uint32_t to) {
  return static_cast<std::size_t>(std::max(0, static_cast<std::int32_t>(to - from)));
}

/// The pinned words through which a stream and the workers talk. Each has one writing side.
struct flags {
  alignas(2 * cache_line) std::atomic<std::uint32_t> stream{initial_step};
  alignas(2 * cache_line) std::atomic<std::uint32_t> host{initial_step};
};

/// The workers' side of a ring: its jobs in stream order, of which only the first runs. Nothing
/// here calls CUDA, and the lock is never held while bytes move.
///
/// The pieces that the stream has made ready are *on offer*. Taking one and finishing it cost an
/// atomic operation each. The lock is needed only once or twice a chunk.
class lane {
 public:
  /// Comes before the first `post`.
  void attach(flags& shared) { flags_ = &shared; }

  /// How far the stream is from `step`; zero once it is there.
  [[nodiscard]] std::size_t steps_until(std::uint32_t step) const {
    return steps_between(flags_.load()->stream, step);
  }

  [[nodiscard]] bool stream_reached(std::uint32_t step) const { return steps_until(step) == 0; }

  /// Whether the workers have got there too.
  [[nodiscard]] bool has_passed(std::uint32_t step) const {
    return stream_reached(step) && steps_between(flags_.load()->host, step) == 0;
  }

  [[nodiscard]] bool busy() const { return threads_ != 0; }

  [[nodiscard]] std::size_t timed_jobs() const { return timed_jobs_; }

  [[nodiscard]] bool urgent() const { return urgent_.load(std::memory_order_relaxed); }

  /// How many threads could work here now.
  [[nodiscard]] int demand() const {
    return std::min(threads_.load(), static_cast<int>(offer_.load().left()));
  }

  void post(const std::shared_ptr<job>& work) {
    const std::scoped_lock lock(lock_);
    jobs_.push_back(work);
    if (work->timed) ++timed_jobs_;
    last_posted_step_ = work->last_step();
    if (closed_) {
      stop(*work);
      // The lane may have been attached after it was closed.
      if (jobs_.size() == 1) open_all_gates();
    }
    advance();
  }

  /// Takes a piece if one is on offer. The caller must `run` it without delay.
  std::optional<std::uint32_t> claim() {
    if (offer_.load().left() == 0) return std::nullopt;
    const auto seen = offer_.take();
    return seen.left() != 0 ? std::optional(seen.next) : std::nullopt;
  }

  /// Puts more pieces on offer, if all have been taken and the stream has moved on. Returns whether
  /// this thread was the one that did.
  bool renew_offer() {
    if (!stream_has_moved_on()) return false;
    const std::unique_lock lock(lock_, std::try_to_lock);
    if (!lock || !stream_has_moved_on() || offer_.load().left() != 0) return false;
    job& work = *jobs_.front();
    std::size_t& offered = work.offered_chunks_;
    const std::uint32_t first = work.first_piece_[offered];
    while (offered < work.chunks.size() && stream_reached(work.step_before(offered))) ++offered;
    if (offering_ != &work) offering_ = &work;
    offer_.exchange({first, work.first_piece_[offered]});
    advance();
    return true;
  }

  void run(std::uint32_t piece) noexcept {
    if (offering_->timed) look_for_edge(*offering_);
    if (!offering_->run(piece)) return;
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

  /// Waits for the jobs that have been posted so far, for as long as they make progress. Tells
  /// whether they finished.
  CUFERRY_COLD bool settle() {
    if (!busy()) return true;
    const std::uint32_t goal = last_posted_step_;
    const auto& host = flags_.load()->host;
    std::uint32_t seen = host;
    for (backoff wait; steps_between(seen, goal) > 0 && wait.waited() < exit_patience;
         wait.pause()) {
      if (const std::uint32_t now = host; std::exchange(seen, now) != now) wait.reset();
    }
    return steps_between(seen, goal) == 0;
  }

  /// Calls the workers off every job, now and later, and opens all gates. It returns once they have
  /// let go, or after a time: `exit` may have interrupted a piece, or the lock's holder. Tells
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

  void look_for_edge(job& work) const {
    auto never = job::clock::time_point();
    if (work.edge_reached_.load(std::memory_order_relaxed) != never) return;
    if (!stream_reached(work.step_before(work.edge()))) return;
    work.edge_reached_.compare_exchange_strong(never, job::clock::now());
  }

  /// Goes far ahead, in wrapping order, of every step that is or will be enqueued.
  void open_all_gates() {
    if (flags* const shared = flags_) shared->host = shared->stream + (1U << 30);
  }

  void stop(job& work) {
    if (work.released()) return;
    std::uint32_t taken = work.first_piece_[work.offered_chunks_];
    if (&work == jobs_.front().get()) taken -= offer_.exchange({}).left();
    work.skip_from(taken);
    if (taken == 0) work.outcome_ = job::outcome::cut_short;
  }

  /// Tells the stream of finished chunks, retires finished jobs, and says what comes next.
  void advance() {
    // A cancelled job opens its gates this way too. So it opens only its own, and only in its turn.
    for (; !jobs_.empty(); jobs_.pop_front()) {
      job& work = *jobs_.front();
      std::size_t done = work.finished_chunks_;
      while (done < work.chunks.size() && work.unfinished_[done].pieces == 0) ++done;
      if (done == work.finished_chunks_) break;
      work.note_finished(done);
      const bool closed = closed_;
      const bool whole = done == work.chunks.size();
      if (whole)
        work.outcome_ = work.skipped_ || closed ? job::outcome::cut_short : job::outcome::complete;
      if (!closed) flags_.load()->host.store(work.step(done), std::memory_order_release);
      if (!whole) break;
      if (work.timed) --timed_jobs_;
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
  job* offering_ = nullptr;  // Neither written nor freed while one of its pieces is taken.

  alignas(cache_line) spin_lock lock_;
  std::list<std::shared_ptr<job>> jobs_;
  std::atomic<std::uint32_t> last_posted_step_{initial_step};
  std::atomic<std::size_t> timed_jobs_{0};
  std::atomic<bool> closed_{false};
};

}  // namespace detail
CUFERRY_NAMESPACE_END
