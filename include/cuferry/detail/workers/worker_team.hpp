#pragma once

#include <cuferry/detail/common/tuning.hpp>
#include <cuferry/detail/cpu/line_copy.hpp>
#include <cuferry/detail/machine/cpu_budget.hpp>
#include <cuferry/detail/os/pages.hpp>
#include <cuferry/detail/os/priority.hpp>
#include <cuferry/detail/os/process.hpp>
#include <cuferry/detail/staging/chunk_sizes.hpp>
#include <cuferry/detail/workers/job_queue.hpp>
#include <cuferry/detail/workers/worker_pool.hpp>

#include <algorithm>
#include <atomic>
#include <climits>
#include <cstddef>
#include <iterator>
#include <list>
#include <memory>
#include <mutex>
#include <utility>

CUFERRY_DETAIL_BEGIN

/// A team of workers, and the queues that they serve in turn. Several engines may share it.
///
/// A worker may look at a queue and its flags just after the last job has gone. So those stay here
/// for good, and go to the next engine once one has ended.
class worker_team {
  struct queue_entry {
    job_queue jobs;
    std::atomic<queue_entry*> next{nullptr};
    bool is_open = false;  ///< Guarded by the team's mutex.
  };

 public:
  /// With zero `workers`, their number follows the CPU budget.
  CUFERRY_COLD worker_team(int workers, bool low_latency)
      : fixed_size_(workers), low_latency_(low_latency), cpus_(workers + 1) {
    if (adapts()) read_cpu_budget(clock::now());
  }

  worker_team(const worker_team&) = delete;
  worker_team& operator=(const worker_team&) = delete;
  ~worker_team() = default;

  /// Whether the program has left it to us how many threads to use.
  [[nodiscard]] bool adapts() const { return fixed_size_ == 0; }
  [[nodiscard]] bool low_latency() const { return low_latency_; }
  [[nodiscard]] process_phase phase() const { return process_.own_phase(); }

  [[nodiscard]] int size() const {
    const pool* const workers = workers_;
    return workers != nullptr ? workers->size() : 0;
  }

  /// What a copy can count on now, its caller included.
  cpu_resources resources() {
    const auto now = clock::now();
    if (adapts() && now > budget_expires_.load(std::memory_order_relaxed)) read_cpu_budget(now);
    const pool* const workers = workers_;
    auto threads = static_cast<std::size_t>(cpus_.load());
    if (adapts()) threads = std::min(threads, tuning::max_threads);
    const bool crowded = workers != nullptr && workers->crowded(now);
    return {threads, can_demote(), low_latency_ && !crowded};
  }

  /// Starts the workers, or replaces ones that no longer suit. Returns whether there are any.
  bool start() {
    process::watch_main_thread<worker_team>();
    if (phase() != process_phase::running) return false;
    if (needs_new_workers()) replace_workers();
    return size() > 0;
  }

  /// Untouched memory for the flags of one engine's queues, or what an earlier engine gave back.
  std::list<mapping> take_flag_memory(std::size_t bytes) {
    std::list<mapping> taken;
    const std::scoped_lock lock(mutex_);
    if (spare_flags_.empty()) spare_flags_.push_back(map_unshared_pages(bytes));
    taken.splice(taken.end(), spare_flags_, spare_flags_.begin());
    return taken;
  }

  void give_back_flag_memory(std::list<mapping>& taken) {
    const std::scoped_lock lock(mutex_);
    spare_flags_.splice(spare_flags_.end(), taken);
  }

  job_queue& open_queue(flags& shared) {
    const std::scoped_lock lock(mutex_);
    auto found = std::find_if(queues_.begin(), queues_.end(),
                              [](const queue_entry& each) { return !each.is_open; });
    if (found == queues_.end()) {
      found = queues_.emplace(queues_.end());
      if (found != queues_.begin()) std::prev(found)->next = &*found;
      first_queue_ = &queues_.front();
    }
    found->is_open = true;
    found->jobs.attach(shared);
    return found->jobs;
  }

  /// For a queue whose jobs have all been released.
  void close_queue(job_queue& closed) {
    closed.detach();
    const std::scoped_lock lock(mutex_);
    for (queue_entry& each : queues_) each.is_open = each.is_open && &each.jobs != &closed;
  }

  /// Wakes threads for a job that is about to be posted, because waking takes longer than all that
  /// comes before its first slice. If other jobs are pending, it may well have to wait anyway.
  void expect(int threads) {
    if (pool* const workers = workers_) workers->note_caller();
    if (threads > 0 && pending() == 0) wake_up_to(threads);
  }

  /// For a caller that has found nothing to help with for a while.
  void lend_cpu() { workers_.load()->lend_cpu(); }

  /// From here on, `work` completes with no further help from the caller.
  void post(job_queue& queue, const std::shared_ptr<job>& work) {
    queue.post(work);
    workers_.load()->announce();
  }

  /// Runs a slice of `where` on this thread, if one is ready.
  bool help(job_queue& queue) {
    return help(queue, [] {}, false);
  }

  /// How many queues hold a job.
  [[nodiscard]] int pending() const {
    return sum_over_queues([](const job_queue& each) { return each.busy() ? 1 : 0; });
  }

 private:
  using clock = backoff::clock;
  using pool = worker_pool<worker_team>;
  friend pool;

  /// The queue with which a thread goes on. Null is the first.
  using cursor = queue_entry*;

  CUFERRY_COLD void read_cpu_budget(clock::time_point now) {
    budget_expires_ = now + tuning::cpu_budget_lifetime;
    const cpu_set allowed = process_cpus();
    const int cpus = cpu_budget(allowed);
    const std::scoped_lock lock(mutex_);
    if (cpus != cpus_ || !(allowed == allowed_)) outdated_ = true;
    allowed_ = allowed;
    cpus_ = cpus;
  }

  /// Workers inherit a low priority from the thread that starts them, and may be unable to shed it.
  /// The first caller with a better one starts others.
  [[nodiscard]] bool needs_new_workers() const {
    return outdated_ || (demoted_to_ != not_demoted && niceness_of(0) < demoted_to_);
  }

  CUFERRY_COLD void replace_workers() {
    const std::scoped_lock lock(mutex_);
    if (!needs_new_workers()) return;
    pool* const old = workers_;
    for (pool& each : pools_) {
      if (&each != old) each.join();
    }
    const int wanted = adapts() ? default_workers(cpus_) : fixed_size_;
    pool& started = pools_.emplace_back(*this, wanted, timings());
    if (started.size() == 0) {
      pools_.pop_back();
      return;
    }
    workers_ = &started;
    started.announce();  // Of the jobs that were announced to the old pool meanwhile.
    if (old != nullptr) old->dismiss();
    demoted_to_ = niceness_of(0) > niceness_of(::getpid()) ? niceness_of(0) : not_demoted;
    outdated_ = false;
  }

  [[nodiscard]] worker_timings timings() const {
    using namespace tuning;
    return {low_latency_ ? low_latency_spin : worker_spin,
            last_worker_spin,
            long_preemption,
            crowded_memory,
            crowded_nap,
            long_slice,
            worker_scheduler_quantum,
            wake_fan_out,
            cpus_ == 1};
  }

  void wake_up_to(int threads) {
    if (pool* const workers = workers_) workers->wake_up_to(threads);
  }

  template <class Callback>
  bool help(job_queue& queue, const Callback& starting, bool is_worker) {
    auto slice = queue.claim();
    if (!slice && queue.renew_offer()) {
      // This thread is one of those that the work needs, but it counts as awake only if a worker.
      const int demand = sum_over_queues([](const job_queue& each) { return each.demand(); });
      if (demand > 1) wake_up_to(demand - (is_worker ? 0 : 1));
      slice = queue.claim();
    }
    if (!slice) return false;
    starting();
    queue.run(*slice);
    return true;
  }

  /// Each thread goes on from the queue that it last served, so that busy queues get equal shares.
  template <class Callback>
  bool run_slice(cursor& place, const Callback& starting) {
    queue_entry* const start = place != nullptr ? place : first_queue_.load();
    if (start == nullptr) return false;
    for (const bool urgent : {true, false}) {
      queue_entry* each = start;
      do {
        const bool ran = each->jobs.urgent() == urgent && help(each->jobs, starting, true);
        each = each->next != nullptr ? each->next.load() : first_queue_.load();
        if (ran) {
          place = each;
          return true;
        }
      } while (each != start);
    }
    return false;
  }

  template <class Count>
  [[nodiscard]] int sum_over_queues(const Count& count_of) const {
    int sum = 0;
    for (const queue_entry* each = first_queue_; each != nullptr; each = each->next) {
      sum += count_of(each->jobs);
    }
    return sum;
  }

  static constexpr int not_demoted = INT_MIN;

  const int fixed_size_;
  const bool low_latency_;
  process& process_ = process::watch();  // Kept, since another binary may destroy the engine.
  std::atomic<int> cpus_;
  std::atomic<clock::time_point> budget_expires_{clock::time_point()};
  std::atomic<bool> outdated_{true};
  std::atomic<int> demoted_to_{not_demoted};  // The workers' niceness, if worse than the process's.
  std::atomic<queue_entry*> first_queue_{nullptr};
  std::atomic<pool*> workers_{nullptr};

  std::mutex mutex_;  // Guards the members below. Workers never take it.
  cpu_set allowed_;
  std::list<mapping> spare_flags_;
  std::list<queue_entry> queues_;
  /// A caller may still be using a pool that has been replaced, so only its threads go. They use
  /// the other members, so this comes last.
  std::list<pool> pools_;
};

CUFERRY_DETAIL_END
