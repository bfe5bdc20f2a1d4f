#pragma once

// How a blocking call uses kernels without depending on a free SM. A kernel may never get an SM,
// and CUDA can't take a launch back. So the call launches on a private stream, and if the kernel
// doesn't start in time, *revokes* it: a word in pinned memory tells its blocks to do nothing.

#include <cuferry/detail/common/tuning.hpp>
#include <cuferry/detail/cuda/event_pool.hpp>
#include <cuferry/detail/cuda/scratch.hpp>
#include <cuferry/detail/cuda/stream.hpp>
#include <cuferry/detail/kernels/permit.hpp>
#include <cuferry/detail/os/backoff.hpp>
#include <cuferry/detail/pinned/region.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <list>
#include <memory>
#include <mutex>
#include <utility>

CUFERRY_DETAIL_BEGIN

/// Thrown when a blocking call gives up on a kernel. Nothing of that launch or any earlier one
/// still touches memory, so the call can start over by DMA.
struct no_free_sm : std::exception {};

/// A private stream whose kernels either start soon or are revoked. One thread at a time uses it.
///
/// Anything that is enqueued behind a kernel which waits for an SM blocks a hardware queue that
/// other streams share. So a launch returns only once all of its blocks have *entered*, that is,
/// announced on the pinned board that they are running. For the same reason, nothing is enqueued
/// behind a revoked kernel until that kernel has run.
class launch_stream {
 public:
  using clock = backoff::clock;

  CUFERRY_COLD explicit launch_stream(event_pool& events)
      : memory_(events.owner(), sizeof(launch_board)),
        board_(*reinterpret_cast<launch_board*>(memory_.data())),
        alias_(reinterpret_cast<launch_board*>(device_alias(memory_.data()))),
        stream_(create_private_stream(events.owner())),
        copied_(events.take()) {}

  [[nodiscard]] CUstream get() const { return stream_.get(); }

  /// Calls `enqueue(permit)`, which must launch a kernel of that many `blocks`, and waits until all
  /// of those blocks have entered. If the kernel `follows_dma`, its wait for an SM counts only from
  /// the end of that.
  /// @throws no_free_sm if `patience` passes without another block entering.
  template <class Enqueue>
  void launch(unsigned blocks, bool follows_dma, const Enqueue& enqueue) {
    const launch_record next{last_.ticket + 2, blocks};
    if (follows_dma) record(copied_, get());
    enqueue(launch_permit{alias_, next.ticket});
    wait_until_none_is_inside(std::exchange(last_, next));
    for (backoff wait(tuning::caller_spin); follows_dma && !is_over(copied_.get());) wait.pause();

    const auto runnable = clock::now();
    auto progressed = runnable;
    for (unsigned entered = 0; entered < blocks;) {
      // The clock is read before the board. If this thread is preempted between the two, the delay
      // then doesn't count as the kernel's, and can't get the launch revoked.
      const auto now = clock::now();
      const unsigned before = entered;
      while (entered < blocks && observe(board_.blocks[entered]) - next.ticket < 2) ++entered;
      if (entered > before) progressed = now;
      longest_wait = std::max(longest_wait, progressed - runnable);
      if (now - progressed > patience) revoke(runnable);
    }
  }

  /// Whether the last kernel has run, with or without doing its work.
  [[nodiscard]] bool has_finished() const {
    return std::all_of(
        board_.blocks, board_.blocks + last_.blocks,
        [&](const std::uint32_t& block) { return observe(block) == last_.ticket + 1; });
  }

  /// For how long a kernel that was called off has been waiting for an SM. Zero if none is.
  [[nodiscard]] clock::duration stuck_for(clock::time_point now) const {
    return last_.revoked && !has_finished() ? now - last_.runnable : clock::duration::zero();
  }

  clock::duration patience{};      ///< How long `launch` waits for the next block to enter.
  clock::duration longest_wait{};  ///< The longest wait for an SM during the current lease.

 private:
  struct launch_record {
    std::uint32_t ticket = 0;
    unsigned blocks = 0;
    bool revoked = false;
    clock::time_point runnable{};  ///< When it began to wait for an SM. Set only if revoked.
  };

  [[noreturn]] void revoke(clock::time_point runnable) {
    for (unsigned block = 0; block < last_.blocks; ++block) {
      publish(board_.revoked[block].ticket, last_.ticket);
    }
    last_.revoked = true;
    last_.runnable = runnable;
    longest_wait = clock::now() - runnable;
    wait_until_none_is_inside(last_);
    throw no_free_sm();
  }

  /// Waits until no block of `awaited` has entered without leaving. A block that has entered holds
  /// an SM and needs nothing more to finish, so only a GPU fault could make this wait endless.
  void wait_until_none_is_inside(const launch_record& awaited) const {
    backoff wait(tuning::caller_spin);
    for (unsigned block = 0; block < awaited.blocks; ++block) {
      for (; observe(board_.blocks[block]) == awaited.ticket; wait.pause()) {
        if (wait.waited() >= tuning::fault_check_delay) check_for_fault(get());
      }
    }
  }

  pinned_region memory_;
  launch_board& board_;
  launch_board* alias_;
  private_stream stream_;
  event_pool::event copied_;
  launch_record last_;
};

/// An engine's launch streams, made on first need. Thread-safe.
class launch_stream_pool {
  struct entry {
    explicit entry(event_pool& events) : stream(events) {}

    launch_stream stream;
    bool taken = true;
  };

  struct give_back {
    launch_stream_pool* pool;
    bool* taken;
    void operator()(launch_stream*) const {
      const std::scoped_lock lock(pool->mutex_);
      *taken = false;
    }
  };

 public:
  /// The sole use of one stream. A lease may end while the stream's last kernel is still running.
  using lease = std::unique_ptr<launch_stream, give_back>;

  explicit launch_stream_pool(event_pool& events) : events_(events) {}

  /// Leases a stream whose launches wait up to `patience` for an SM.
  /// @throws no_free_sm if a revoked kernel has already waited for longer than that, if too many
  /// revoked kernels are still waiting, or if a new stream can't be made.
  lease take(launch_stream::clock::duration patience) {
    entry* chosen = choose(patience);
    if (chosen == nullptr) chosen = &add();
    chosen->stream.patience = patience;
    chosen->stream.longest_wait = {};
    return {&chosen->stream, {this, &chosen->taken}};
  }

  /// Makes the first stream now. If that fails, the first call that needs one tries again.
  void prepare() {
    try {
      take(launch_stream::clock::duration::max());
    } catch (const no_free_sm&) {  // NOLINT(bugprone-empty-catch)
    }
  }

 private:
  /// Takes a free stream, preferably one whose last kernel has finished. A stream whose kernel is
  /// still running is taken only if the pool has grown to `tuning::spare_launch_streams`, and one
  /// with a revoked kernel still waiting never is. Returns null if a new stream should be made.
  entry* choose(launch_stream::clock::duration patience) {
    const std::scoped_lock lock(mutex_);
    const auto now = launch_stream::clock::now();
    entry* chosen = nullptr;
    std::size_t stuck = 0;
    for (entry& each : entries_) {
      if (each.taken) continue;
      const auto waited = each.stream.stuck_for(now);
      stuck += waited.count() > 0 ? 1U : 0U;
      if (waited > patience || stuck == tuning::spare_launch_streams) throw no_free_sm();
      if (waited.count() > 0 || (chosen != nullptr && chosen->stream.has_finished())) continue;
      if (each.stream.has_finished() || entries_.size() >= tuning::spare_launch_streams)
        chosen = &each;
    }
    if (chosen != nullptr) chosen->taken = true;
    return chosen;
  }

  CUFERRY_COLD entry& add() {
    std::list<entry> added;
    try {
      added.emplace_back(events_);
    } catch (const error&) {
      // The system may refuse to pin the board. The call can then still go by DMA.
      throw no_free_sm();
    }
    const std::scoped_lock lock(mutex_);
    entries_.splice(entries_.end(), added);
    return entries_.back();
  }

  event_pool& events_;
  std::mutex mutex_;  // Guards `entries_`, including each entry's `taken`.
  std::list<entry> entries_;
};

CUFERRY_DETAIL_END
