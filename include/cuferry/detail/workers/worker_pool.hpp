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
  /// The same for the last one that is awake, while work is pending.
  backoff::duration last_spin;
  /// A thread that loses its CPU for this long takes the CPUs for crowded, for `crowded_memory`.
  backoff::duration long_preemption;
  backoff::duration crowded_memory;
  /// On crowded CPUs a thread never spins, and naps for at least this long. One that uses more than
  /// its share of a CPU loses it for a whole time slice, whereas one that wakes gets it at once.
  backoff::duration crowded_nap;
  /// A slice that has taken this long there may be stalled.
  backoff::duration long_slice;
  backoff::duration scheduler_quantum;
  int wake_fan_out;
  bool always_crowded;
};

/// Threads that poll a `Source` for slices of work:
///
///     // Runs a slice if any is ready, and calls `starting()` first. `place` is the thread's own.
///     template <class Callback> bool run_slice(typename Source::cursor& place, const Callback&
///     starting);
///     // How many queues hold work, ready or not. Sequentially consistent.
///     int pending() const;
///
/// Work becomes ready without notice, and a slice can be stuck in a page fault. So while work is
/// pending, a thread that is not in a slice looks out for it, if there is one: either it is
/// *searching*, or it is the *watcher*, which naps. The others sleep until they are summoned.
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

  /// Has the threads leave after their slices, without waiting for that. The other calls stay safe.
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

  /// The thread that is about to post work calls this, so that the others leave it its CPU.
  void note_caller() { placement_.note_caller(); }

  /// For a thread that waits for slices which others have taken. It naps, and lends its CPU to
  /// those that have lost theirs, if there are any.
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

  /// Whoever makes work pending calls this afterwards.
  void announce() {
    ++announcements_;
    keep_one_searching();
  }

 private:
  using clock = backoff::clock;

  /// Tells one thread when it has been off its CPU for long, other than by its own choice.
  struct preemption_watch {
    bool was_preempted(clock::time_point now, backoff::duration limit) {
      if (now - std::exchange(last_seen, now) < limit) return false;
      // A long slice or a page fault takes time too.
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
    // The default slack of 50 microseconds would be most of a short nap.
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
      // The watcher may have been counted as searching just as it was about to nap again.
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
    // Counting ourselves first means that whoever adds work sees us, or we see their work.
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
      // A summons has counted us as awake already, and its token is on the way.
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

  alignas(cache_line) std::atomic<int> sleepers_{0};  // Resting threads that have no token yet.
  std::atomic<int> searching_{0};  // Including those that a token is on its way to.
  std::atomic<unsigned> announcements_{0};
  std::atomic<bool> watched_{false};
  semaphore wake_;
  thread_group threads_;  // Last, because they use the rest.
};

CUFERRY_DETAIL_END
