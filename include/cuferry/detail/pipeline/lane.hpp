#pragma once

#include <cuferry/core/arithmetic.hpp>
#include <cuferry/detail/host/spin_lock.hpp>
#include <cuferry/detail/pipeline/job.hpp>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <optional>

CUFERRY_NAMESPACE_BEGIN
namespace detail {

/// Steps start just short of wrapping, so that a mistake about wrapping shows at once.
inline constexpr std::uint32_t initial_step = UINT32_MAX - 20;

/// The pinned words through which a stream and the workers talk. Each has one writing side.
struct flags {
  alignas(2 * cache_line) std::atomic<std::uint32_t> stream{initial_step};
  alignas(2 * cache_line) std::atomic<std::uint32_t> host{initial_step};
};

/// The workers' side of a ring: its jobs in stream order, of which only the first runs. Nothing
/// here calls CUDA, and the lock is never held while bytes move.
class lane {
 public:
  struct piece {
    job* owner;
    std::size_t chunk;
    std::size_t start;  ///< In the chunk.
    std::size_t bytes;
  };

  /// Comes before the first `post`.
  void attach(flags& shared) { flags_ = &shared; }

  [[nodiscard]] bool stream_reached(std::uint32_t step) const {
    return static_cast<std::int32_t>(flags_->stream.load(std::memory_order_acquire) - step) >= 0;
  }

  [[nodiscard]] bool busy() const { return threads_ != 0; }

  /// How many threads could work here now.
  [[nodiscard]] int demand() const { return ready() ? threads_.load() : 0; }

  void post(const std::shared_ptr<job>& work) {
    const std::lock_guard lock(lock_);
    jobs_.push_back(work);
    if (closed_) stop(*work);
    advance();
  }

  /// Takes a piece if one is ready. The caller must `run` it without delay.
  std::optional<piece> claim() {
    if (!ready()) return std::nullopt;
    const std::lock_guard lock(lock_);
    if (!ready()) return std::nullopt;
    job& work = *jobs_.front();
    const chunk& next = work.chunks[work.next_chunk_];
    const std::size_t whole = next.piece - (next.phase + work.claimed_) % next.piece;
    const piece claimed{&work, work.next_chunk_, work.claimed_,
                        std::min(whole, next.bytes - work.claimed_)};
    ++work.running_;
    work.claimed_ += claimed.bytes;
    if (work.claimed_ == next.bytes) {
      work.claimed_ = 0;
      ++work.next_chunk_;
      advance();
    }
    return claimed;
  }

  void run(const piece& claimed) noexcept {
    job& work = *claimed.owner;
    const chunk& part = work.chunks[claimed.chunk];
    work.stage_(part.offset + claimed.start, part.slot + claimed.start, claimed.bytes);

    const std::lock_guard lock(lock_);
    --work.running_;
    work.unfinished_[claimed.chunk] -= claimed.bytes;
    std::size_t done = work.finished_chunks_;
    while (done < work.chunks.size() && work.unfinished_[done] == 0) ++done;
    if (done != work.finished_chunks_) {
      work.finished_chunks_ = done;
      if (done == work.chunks.size()) work.outcome_ = job::outcome::complete;
      flags_->host.store(work.step(done), std::memory_order_release);
    }
    if (work.cancelled_) stop(work);
    if (work.released()) advance();
  }

  /// Calls the workers off `work`, and returns once they have let go. Its gates open in its turn.
  void cancel(job& work) {
    {
      const std::lock_guard lock(lock_);
      stop(work);
      advance();
    }
    for (backoff wait; !work.released();) wait.pause();
  }

  /// Calls the workers off every job, now and later, and returns once they have let go.
  void close() {
    {
      const std::lock_guard lock(lock_);
      closed_ = true;
      for (const auto& work : jobs_) stop(*work);
      advance();
    }
    // The limit is for a piece that is stuck in a page fault, or is what called `exit`.
    for (backoff wait; busy() && wait.waited() < std::chrono::seconds(2);) wait.pause();
  }

 private:
  static constexpr std::uint64_t nothing_to_claim = UINT64_MAX;

  [[nodiscard]] bool ready() const {
    const std::uint64_t step = awaited_step_.load(std::memory_order_relaxed);
    return step != nothing_to_claim && stream_reached(static_cast<std::uint32_t>(step));
  }

  static void stop(job& work) {
    work.cancelled_ = true;
    if (work.running_ == 0 && !work.released()) work.outcome_ = job::outcome::cut_short;
  }

  /// Retires released jobs, and publishes what the next piece waits for.
  void advance() {
    while (!jobs_.empty() && jobs_.front()->released()) {
      // A cancelled job opens its own gates and no others, which would pass onto stale slots.
      flags_->host.store(jobs_.front()->last_step(), std::memory_order_release);
      jobs_.pop_front();
    }
    std::uint64_t step = nothing_to_claim;
    int threads = 0;
    if (!jobs_.empty()) {
      const job& work = *jobs_.front();
      const std::size_t next = work.next_chunk_;
      if (!work.cancelled_ && next < work.chunks.size()) {
        step = work.step(work.way == direction::upload ? work.chunks[next].after : next + 1);
      }
      threads = work.threads;
    }
    awaited_step_.store(step, std::memory_order_relaxed);
    threads_ = threads;
  }

  // Polled by every idle thread, and written under the lock.
  alignas(cache_line) std::atomic<std::uint64_t> awaited_step_{nothing_to_claim};
  std::atomic<int> threads_{0};
  flags* flags_ = nullptr;

  alignas(cache_line) spin_lock lock_;
  std::list<std::shared_ptr<job>> jobs_;
  bool closed_ = false;
};

}  // namespace detail
CUFERRY_NAMESPACE_END
