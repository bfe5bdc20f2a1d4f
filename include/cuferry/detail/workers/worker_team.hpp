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

/// The worker threads, and the job queues that they serve in turn. Several engines may share a
/// team. Calling threads open queues, post jobs and help to run slices, all concurrently.
///
/// Workers walk the queues without a lock, so a worker may read a queue and its flags just after
/// the queue's engine has ended. Queues and flag memory therefore live as long as the team, and are
/// reused by later engines.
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

  /// Whether the team chooses its own size, because the program has not set a number of workers.
  [[nodiscard]] bool adapts() const { return fixed_size_ == 0; }
  [[nodiscard]] bool low_latency() const { return low_latency_; }
  [[nodiscard]] process_phase phase() const { return process_.own_phase(); }

  [[nodiscard]] int size() const {
    const pool* const workers = workers_;
    return workers != nullptr ? workers->size() : 0;
  }

  /// The CPU resources that a copy can count on now. The number of threads includes the caller.
  cpu_resources resources() {
    const auto now = clock::now();
    if (adapts() && now > budget_expires_.load(std::memory_order_relaxed)) read_cpu_budget(now);
    const pool* const workers = workers_;
    auto threads = static_cast<std::size_t>(cpus_.load());
    if (adapts()) threads = std::min(threads, tuning::max_threads);
    const bool crowded = workers != nullptr && workers->crowded(now);
    return {threads, can_demote(), low_latency_ && !crowded};
  }

  /// Starts the workers, or replaces them if the CPU budget has changed or their priority is too
  /// low. Returns whether there are any workers.
  bool start() {
    process::watch_main_thread<worker_team>();
    if (phase() != process_phase::running) return false;
    if (needs_new_workers()) replace_workers();
    return size() > 0;
  }

  /// Memory for the flags of one engine's queues: a mapping that an earlier engine gave back, or
  /// else a fresh one. It comes as a list of one, so that giving it back needs no allocation.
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

  /// Makes a queue available for reuse. All of its jobs must have been released.
  void close_queue(job_queue& closed) {
    closed.detach();
    const std::scoped_lock lock(mutex_);
    for (queue_entry& each : queues_) each.is_open = each.is_open && &each.jobs != &closed;
  }

  /// Wakes threads for a job that is about to be posted. Waking a thread takes longer than
  /// preparing the job, so it starts first. If other jobs are pending, this wakes no thread,
  /// because the new job may well have to wait for those jobs anyway.
  void expect(int threads) {
    if (pool* const workers = workers_) workers->note_caller();
    if (threads > 0 && pending() == 0) wake_up_to(threads);
  }

  /// Lets a preempted worker finish its slice on the calling thread's CPU. A waiting caller calls
  /// this when it has found no slice to run for a while. The workers must have been started.
  void lend_cpu() { workers_.load()->lend_cpu(); }

  /// Queues `work` and makes sure that a worker looks out for it. From here on, the workers run its
  /// slices as the stream makes them ready, with no further help from the caller.
  void post(job_queue& queue, const std::shared_ptr<job>& work) {
    queue.post(work);
    workers_.load()->announce();
  }

  /// Runs a slice of `queue` on the calling thread, if one is ready. Returns whether it ran one.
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

  /// The queue at which a worker starts its next search for a slice. Null means the first queue.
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

  /// Workers are replaced when the CPU budget has changed. They also inherit a low priority from
  /// the thread that starts them, and Linux may not let them raise it. So the first caller with a
  /// better priority than theirs replaces them too.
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
    // Jobs that were posted while the new pool was starting were announced only to the old pool.
    started.announce();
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
      // This thread will take one of the slices itself. The pool counts a worker among its awake
      // threads, but not a helping caller, so a caller asks for one thread fewer.
      const int demand = sum_over_queues([](const job_queue& each) { return each.demand(); });
      if (demand > 1) wake_up_to(demand - (is_worker ? 0 : 1));
      slice = queue.claim();
    }
    if (!slice) return false;
    starting();
    queue.run(*slice);
    return true;
  }

  /// Runs one slice for a worker, from an urgent queue if any has a slice ready. Each worker starts
  /// its search after the queue that it served last, so that busy queues get equal shares.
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
  // Looked up once and kept, because code in another binary, where `process::watch()` may give
  // another object, can be what destroys an engine.
  process& process_ = process::watch();
  std::atomic<int> cpus_;  // How many CPUs a copy may use, counting the caller's.
  std::atomic<clock::time_point> budget_expires_{clock::time_point()};
  std::atomic<bool> outdated_{true};  // No workers have been started for the current CPU budget.
  std::atomic<int> demoted_to_{not_demoted};  // The workers' niceness, if worse than the process's.
  std::atomic<queue_entry*> first_queue_{nullptr};
  std::atomic<pool*> workers_{nullptr};  // The current pool; null until one has started.

  // Guards the members below, and each queue's `is_open`. Workers never take it: they reach the
  // queues through `first_queue_` and the `next` pointers.
  std::mutex mutex_;
  cpu_set allowed_;
  std::list<mapping> spare_flags_;
  std::list<queue_entry> queues_;
  /// The current pool and all replaced ones. A caller may still be using a replaced pool, so its
  /// threads end but the object stays. This is declared last, so that the threads are joined before
  /// the members that they use are destroyed.
  std::list<pool> pools_;
};

CUFERRY_DETAIL_END
