#pragma once

#include <cuferry/detail/common/arithmetic.hpp>
#include <cuferry/detail/os/backoff.hpp>
#include <cuferry/detail/os/priority.hpp>
#include <cuferry/detail/os/threads.hpp>
#include <cuferry/detail/workers/semaphore.hpp>
#include <cuferry/detail/workers/worker_placement.hpp>

#include <sys/prctl.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <thread>
#include <utility>

CUFERRY_DETAIL_BEGIN

/// How the threads of a `worker_pool` wait.
struct worker_timings {
  /// How long a thread that finds no slice spins before it rests.
  backoff::duration spin;
  /// How long a thread spins if work is pending and no other thread is searching for it.
  backoff::duration last_spin;
  /// When a thread loses its CPU for this long, the pool counts the CPUs as *crowded* for the next
  /// `crowded_memory`.
  backoff::duration long_preemption;
  backoff::duration crowded_memory;
  /// On crowded CPUs a thread never spins, and naps for at least this long. A thread that uses more
  /// than its share of a CPU loses that CPU for a whole scheduler quantum, whereas a thread that
  /// wakes from a nap gets a CPU at once.
  backoff::duration crowded_nap;
  /// On crowded CPUs, a thread that has been in one slice for this long may have been preempted.
  backoff::duration long_slice;
  /// The turn on a CPU that each thread asks Linux for. A short one lets it run sooner on waking.
  backoff::duration scheduler_quantum;
  int wake_fan_out;  ///< The most sleepers that one thread wakes itself; those wake the rest.
  bool always_crowded;
};

/// Threads that poll a `Source` for slices of work. Any thread may wake them or announce work to
/// them. The `Source` must have these members:
///
///     // Runs a slice if one is ready, and calls `starting()` just before it. Each thread
///     // passes its own `place`, in which the source remembers where to look next.
///     template <class Callback>
///     bool run_slice(typename Source::cursor& place, const Callback& starting);
///     // How many queues hold work, ready or not. The reads must be sequentially consistent.
///     int pending() const;
///
/// The GPU makes work ready without waking any thread, and a thread that is in a slice can be stuck
/// in a page fault. So while work is pending, one of the threads that are not in a slice must keep
/// polling. That thread is either *searching*, which means awake and looking for a slice, or it is
/// the *watcher*, which naps between looks. The other idle threads sleep until they are *summoned*,
/// by a token of the semaphore `wake_`.
template <class Source>
class worker_pool {
 public:
  /// Starts `size` threads, or as many as the system allows.
  worker_pool(Source& source, int size, const worker_timings& timings)
      : source_(source),
        timings_(timings),
        placement_(process_cpus(), static_cast<std::size_t>(size)),
        wake_(timings.wake_fan_out) {
    threads_.start(static_cast<std::size_t>(size), [this] { work(); });
    size_ = static_cast<int>(threads_.size());
  }

  worker_pool(const worker_pool&) = delete;
  worker_pool& operator=(const worker_pool&) = delete;

  ~worker_pool() { dismiss(); }

  /// Tells the threads to end after their current slices, and doesn't wait for them. The other
  /// methods stay safe to call afterwards.
  void dismiss() {
    if (!stopping_.exchange(true)) wake_.release(size());
  }

  /// Waits for threads that have been dismissed.
  void join() { threads_.join(); }

  [[nodiscard]] int size() const { return size_; }

  /// Whether other threads have lately kept ours off their CPUs.
  [[nodiscard]] bool crowded(backoff::clock::time_point now) const {
    return timings_.always_crowded || now < crowded_until_.load(std::memory_order_relaxed);
  }

  /// A thread that is about to post work calls this, so that on crowded CPUs the workers keep off
  /// that thread's CPU.
  void note_caller() { placement_.note_caller(); }

  /// Called by a thread that waits for slices which workers have taken. If any of those workers has
  /// lost its CPU, this moves that worker to the calling thread's CPU, and naps so that it can run.
  void lend_cpu() {
    const auto now = backoff::clock::now();
    if (crowded(now) && placement_.fetch_stalled(now - timings_.long_slice) > 0) {
      std::this_thread::sleep_for(timings_.crowded_nap);
    }
  }

  /// Wakes sleepers until `count` threads are awake.
  void wake_up_to(int count) {
    const int may_sleep = std::max(0, size() - count);
    int sleepers = sleepers_;
    while (sleepers > may_sleep) {
      if (sleepers_.compare_exchange_weak(sleepers, may_sleep)) {
        wake(sleepers - may_sleep);
        return;
      }
    }
  }

  /// Makes sure that some thread will look for new work. Call it after making the work pending.
  void announce() {
    ++announcements_;
    keep_one_searching();
  }

 private:
  using clock = backoff::clock;

  /// Tells one worker when the scheduler has taken its CPU away for a long time.
  struct preemption_watch {
    bool was_preempted(clock::time_point now, backoff::duration limit) {
      if (now - std::exchange(last_seen, now) < limit) return false;
      // A long slice or a page fault also leaves a long gap, so check that the kernel's count of
      // this thread's preemptions has changed.
      const long count = times_preempted();
      return std::exchange(known, count) != count;
    }

    clock::time_point last_seen = clock::now();
    long known = times_preempted();
  };

  void keep_one_searching() {
    if (searching_ == 0 && take_one(sleepers_)) wake(1);
  }

  void wake(int count) {
    searching_ += count;
    wake_.release(count);
  }

  void work() {
    // Linux's default timer slack of 50 microseconds would be most of a short nap.
    ::prctl(PR_SET_TIMERSLACK, 1000UL, 0UL, 0UL, 0UL);
    take_process_priority(timings_.scheduler_quantum);
    backoff idle(backoff::duration::max());
    preemption_watch watch;
    bool searching = false;
    unsigned heard = 0;
    worker_placement::worker& worker = placement_.take();
    const auto starting = [&] {
      worker.begin_slice(watch.last_seen);
      if (std::exchange(searching, false)) --searching_;
      // This thread stops polling while it runs the slice, so another must poll the other queues.
      if (source_.pending() > 1 && !watched_) keep_one_searching();
    };
    for (typename Source::cursor place{}; !stopping_;) {
      placement_.settle(worker, crowded(watch.last_seen));
      const bool ran = source_.run_slice(place, starting);
      const auto now = clock::now();
      if (watch.was_preempted(now, timings_.long_preemption)) {
        crowded_until_ = now + timings_.crowded_memory;
      }
      if (ran) {
        worker.end_slice();
        idle.reset();
        continue;
      }
      if (!std::exchange(searching, true)) ++searching_;
      // `announce` wakes no thread if one counts as searching, but that one may be a watcher that
      // is just about to nap again. So a thread that sees a new announcement starts its spin
      // afresh.
      if (const unsigned count = announcements_; std::exchange(heard, count) != count) idle.reset();
      idle.spin();
      if (keeps_spinning(idle.waited(), now)) continue;
      const auto shortest_nap = crowded(now) ? timings_.crowded_nap : backoff::duration::zero();
      if (rest(std::max(idle.nap_time(), shortest_nap))) idle.reset();
      watch.last_seen = clock::now();
    }
    worker_placement::leave(worker);
  }

  [[nodiscard]] bool keeps_spinning(backoff::duration waited, clock::time_point now) const {
    if (crowded(now)) return false;
    return waited < timings_.spin ||
           (waited < timings_.last_spin && searching_ == 1 && source_.pending() > 0);
  }

  /// Sleeps, or naps as the watcher. Returns whether this thread was summoned.
  bool rest(backoff::duration nap) {
    // This thread counts itself as a sleeper before it looks for pending work. So either a thread
    // that adds work sees the sleeper and wakes it, or this thread sees the new work.
    --searching_;
    ++sleepers_;
    if (source_.pending() > 0 && !watched_.exchange(true)) {
      const bool summoned = wake_.try_acquire_for(nap);
      watched_ = false;
      if (summoned) return true;
      if (take_one(sleepers_)) {
        ++searching_;
        return false;
      }
      // No sleeper was left to subtract, so a summoning thread has already counted this one as
      // awake. The token for this thread is on its way.
    }
    wake_.acquire();
    return true;
  }

  Source& source_;
  const worker_timings timings_;
  worker_placement placement_;
  std::atomic<int> size_{0};
  std::atomic<bool> stopping_{false};
  std::atomic<clock::time_point> crowded_until_{clock::time_point()};

  // How many resting threads have not been summoned yet.
  alignas(cache_line) std::atomic<int> sleepers_{0};
  std::atomic<int> searching_{0};  // Includes summoned threads that have yet to wake.
  std::atomic<unsigned> announcements_{0};
  std::atomic<bool> watched_{false};  // Whether some thread is napping as the watcher.
  semaphore wake_;
  // Declared last, so that the threads are joined before the members that they use are destroyed.
  thread_group threads_;
};

CUFERRY_DETAIL_END
