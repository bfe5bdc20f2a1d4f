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
#include <thread>
#include <vector>

CUFERRY_NAMESPACE_BEGIN
namespace detail {

/// Threads that poll a `Source` for pieces of work:
///
///     bool run_piece(std::size_t turn);  // Runs one if any is ready. `turn` varies, for fairness.
///     bool pending() const;              // Is there work, ready or not? Sequentially consistent.
///
/// Work becomes ready without notice, so while any is pending, at least one thread is awake or is
/// the *watcher*, which only naps. The others sleep until they are summoned. Whoever makes work
/// pending calls `summon` afterwards.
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
    for (auto& thread : threads_) thread.join();
  }

  /// Starts the threads unless that is done. Returns false if not even one could be started.
  bool start() {
    if (size() > 0) return true;
    const std::lock_guard lock(start_mutex_);
    if (threads_.empty()) threads_ = start_threads(wanted_size_, [this] { work(); });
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
        wake_.release(sleepers - may_sleep);
        return;
      }
    }
  }

 private:
  void work() {
    // The default slack of 50 microseconds would be most of a short nap.
    ::prctl(PR_SET_TIMERSLACK, 1000UL, 0UL, 0UL, 0UL);
    backoff idle(spin_.pending);
    for (std::size_t turn = 0; !stopping_; ++turn) {
      if (source_.run_piece(turn)) {
        idle.reset();
      } else if (!idle.spin() || (idle.waited() >= spin_.idle && !source_.pending())) {
        if (rest(idle.nap_time())) idle.reset();
      }
    }
  }

  /// Sleeps, or naps as the watcher. Returns whether this thread was summoned.
  bool rest(backoff::duration nap) {
    // Counting ourselves first means that either `summon` sees us, or we see its work.
    ++sleepers_;
    if (source_.pending() && !watched_.exchange(true)) {
      const bool summoned = wake_.try_acquire_for(nap);
      watched_ = false;
      if (summoned) return true;
      if (take_one(sleepers_)) return false;
      // A summons has counted us as awake already, and its token is on the way.
    }
    wake_.acquire();
    return true;
  }

  Source& source_;
  const int wanted_size_;
  const spin_times spin_;
  std::mutex start_mutex_;
  std::vector<std::thread> threads_;
  std::atomic<int> size_{0};
  std::atomic<bool> stopping_{false};

  alignas(cache_line) std::atomic<int> sleepers_{0};  // Resting threads that have no token yet.
  std::atomic<bool> watched_{false};
  semaphore wake_;
};

}  // namespace detail
CUFERRY_NAMESPACE_END
