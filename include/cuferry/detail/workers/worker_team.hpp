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

CUFERRY_NAMESPACE_BEGIN
namespace detail {

/// A team of workers, and the lanes that they serve in turn. Several engines may share it.
///
/// A worker may look at a lane and its flags just after the last job has gone. So those stay here
/// for good, and go to the next engine once one has ended.
class crew {
  struct lane_entry {
    lane jobs;
    std::atomic<lane_entry*> next{nullptr};
    bool is_open = false;  ///< Guarded by the crew's mutex.
  };

 public:
  /// With zero `workers`, their number follows the CPU budget.
  CUFERRY_COLD crew(int workers, bool low_latency)
      : fixed_size_(workers), low_latency_(low_latency), cpus_(workers + 1) {
    if (adapts()) read_cpu_budget(clock::now());
  }

  crew(const crew&) = delete;
  crew& operator=(const crew&) = delete;
  ~crew() = default;

  /// Whether the program has left it to us how many threads to use.
  [[nodiscard]] bool adapts() const { return fixed_size_ == 0; }
  [[nodiscard]] bool low_latency() const { return low_latency_; }
  [[nodiscard]] process_phase phase() const { return process_.own_phase(); }

  [[nodiscard]] int size() const {
    const pool* const workers = workers_;
    return workers != nullptr ? workers->size() : 0;
  }

  /// What a copy can count on now, its caller included.
  host_power power() {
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
    process::watch_main_thread<crew>();
    if (phase() != process_phase::running) return false;
    if (needs_new_workers()) replace_workers();
    return size() > 0;
  }

  /// Untouched memory for the flags of one engine's lanes, or what an earlier engine gave back.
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

  lane& open_lane(flags& shared) {
    const std::scoped_lock lock(mutex_);
    auto found = std::find_if(lanes_.begin(), lanes_.end(),
                              [](const lane_entry& each) { return !each.is_open; });
    if (found == lanes_.end()) {
      found = lanes_.emplace(lanes_.end());
      if (found != lanes_.begin()) std::prev(found)->next = &*found;
      first_lane_ = &lanes_.front();
    }
    found->is_open = true;
    found->jobs.attach(shared);
    return found->jobs;
  }

  /// For a lane whose jobs have all been released.
  void close_lane(lane& closed) {
    closed.detach();
    const std::scoped_lock lock(mutex_);
    for (lane_entry& each : lanes_) each.is_open = each.is_open && &each.jobs != &closed;
  }

  /// Wakes threads for a job that is about to be posted, because waking takes longer than all that
  /// comes before its first piece. If other jobs are pending, it may well have to wait anyway.
  void expect(int threads) {
    if (pool* const workers = workers_) workers->note_caller();
    if (threads > 0 && pending() == 0) summon(threads);
  }

  /// For a caller that has found nothing to help with for a while.
  void lend_cpu() { workers_.load()->lend_cpu(); }

  /// From here on, `work` completes with no further help from the caller.
  void post(lane& where, const std::shared_ptr<job>& work) {
    where.post(work);
    workers_.load()->announce();
  }

  /// Runs a piece of `where` on this thread, if one is ready.
  bool help(lane& where) {
    return help(where, [] {}, false);
  }

  /// How many lanes hold a job.
  [[nodiscard]] int pending() const {
    return sum_over_lanes([](const lane& each) { return each.busy() ? 1 : 0; });
  }

 private:
  using clock = backoff::clock;
  using pool = worker_pool<crew>;
  friend pool;

  /// The lane with which a thread goes on. Null is the first.
  using cursor = lane_entry*;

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
    pool& started = pools_.emplace_back(*this, wanted, habits());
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

  [[nodiscard]] worker_habits habits() const {
    using namespace tuning;
    return {low_latency_ ? low_latency_spin : worker_spin,
            last_worker_spin,
            long_preemption,
            crowded_memory,
            crowded_nap,
            long_piece,
            worker_time_slice,
            wake_fan_out,
            cpus_ == 1};
  }

  void summon(int threads) {
    if (pool* const workers = workers_) workers->summon(threads);
  }

  template <class Callback>
  bool help(lane& where, const Callback& starting, bool is_worker) {
    auto piece = where.claim();
    if (!piece && where.renew_offer()) {
      // This thread is one of those that the work needs, but it counts as awake only if a worker.
      const int demand = sum_over_lanes([](const lane& each) { return each.demand(); });
      if (demand > 1) summon(demand - (is_worker ? 0 : 1));
      piece = where.claim();
    }
    if (!piece) return false;
    starting();
    where.run(*piece);
    return true;
  }

  /// Each thread goes on from the lane that it last served, so that busy lanes get equal shares.
  template <class Callback>
  bool run_piece(cursor& place, const Callback& starting) {
    lane_entry* const start = place != nullptr ? place : first_lane_.load();
    if (start == nullptr) return false;
    for (const bool urgent : {true, false}) {
      lane_entry* each = start;
      do {
        const bool ran = each->jobs.urgent() == urgent && help(each->jobs, starting, true);
        each = each->next != nullptr ? each->next.load() : first_lane_.load();
        if (ran) {
          place = each;
          return true;
        }
      } while (each != start);
    }
    return false;
  }

  template <class Count>
  [[nodiscard]] int sum_over_lanes(const Count& count_of) const {
    int sum = 0;
    for (const lane_entry* each = first_lane_; each != nullptr; each = each->next) {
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
  std::atomic<lane_entry*> first_lane_{nullptr};
  std::atomic<pool*> workers_{nullptr};

  std::mutex mutex_;  // Guards the members below. Workers never take it.
  cpu_set allowed_;
  std::list<mapping> spare_flags_;
  std::list<lane_entry> lanes_;
  /// A caller may still be using a pool that has been replaced, so only its threads go. They use
  /// the other members, so this comes last.
  std::list<pool> pools_;
};

}  // namespace detail
CUFERRY_NAMESPACE_END
