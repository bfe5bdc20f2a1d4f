#pragma once

#include <cuferry/core/arithmetic.hpp>
#include <cuferry/detail/host/backoff.hpp>
#include <cuferry/detail/host/semaphore.hpp>
#include <cuferry/detail/host/threads.hpp>

#include <sys/prctl.h>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <mutex>
#include <utility>

CUFERRY_NAMESPACE_BEGIN
namespace detail {

/// Threads that poll a `Source` for pieces of work:
///
///     // Runs a piece if any is ready, and calls `starting()` first. `turn` is the thread's own.
///     template <class Callback> bool run_piece(std::size_t& turn, const Callback& starting);
///     // How many queues hold work, ready or not. Sequentially consistent.
///     int pending() const;
///
/// Work becomes ready without notice, and a piece can be stuck in a page fault. So while work is
/// pending, a thread that is not in a piece looks out for it, if there is one: either it is
/// *searching*, or it is the *watcher*, which naps. The others sleep until they are summoned.
template <class Source>
class worker_pool {
 public:
  /// How long a thread that finds no piece spins before it rests.
  struct spin_times {
    backoff::duration idle;
    backoff::duration pending;
  };

  worker_pool(Source& source, int size, spin_times spin)
      : source_(source), wanted_size_(size), spin_(spin) {}

  worker_pool(const worker_pool&) = delete;
  worker_pool& operator=(const worker_pool&) = delete;

  ~worker_pool() {
    stopping_ = true;
    wake_.release(size());
  }

  /// Starts the threads unless that is done. Returns false if not even one could be started.
  bool start() {
    if (size() > 0) return true;
    const std::scoped_lock lock(start_mutex_);
    if (threads_.size() == 0)
      threads_.start(static_cast<std::size_t>(wanted_size_), [this] { work(); });
    size_ = static_cast<int>(threads_.size());
    return size() > 0;
  }

  [[nodiscard]] int size() const { return size_; }

  /// Wakes sleepers until `count` threads are awake.
  void summon(int count) {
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
    backoff idle(spin_.pending);
    bool searching = false;
    unsigned heard = 0;
    const auto starting = [&] {
      if (std::exchange(searching, false)) --searching_;
      if (source_.pending() > 1 && !watched_) keep_one_searching();
    };
    for (std::size_t turn = 0; !stopping_;) {
      if (source_.run_piece(turn, starting)) {
        idle.reset();
        continue;
      }
      if (!std::exchange(searching, true)) ++searching_;
      // The watcher may have been counted as searching just as it was about to nap again.
      if (const unsigned now = announcements_; std::exchange(heard, now) != now) idle.reset();
      const bool spins = idle.spin() && (idle.waited() < spin_.idle || source_.pending() > 0);
      if (!spins && rest(idle.nap_time())) idle.reset();
    }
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
  const int wanted_size_;
  const spin_times spin_;
  std::mutex start_mutex_;
  std::atomic<int> size_{0};
  std::atomic<bool> stopping_{false};

  alignas(cache_line) std::atomic<int> sleepers_{0};  // Resting threads that have no token yet.
  std::atomic<int> searching_{0};  // Including those that a token is on its way to.
  std::atomic<unsigned> announcements_{0};
  std::atomic<bool> watched_{false};
  semaphore wake_;
  thread_group threads_;  // Last, because they use the rest.
};

}  // namespace detail
CUFERRY_NAMESPACE_END
