#pragma once

#include <cuferry/detail/common/tuning.hpp>
#include <cuferry/detail/os/process.hpp>
#include <cuferry/detail/workers/worker_team.hpp>

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <list>
#include <utility>

CUFERRY_DETAIL_BEGIN

/// The job queues that one engine has opened in a worker team, and the memory of their flags.
/// Calling threads open queues through it. When the process exits, the exiting thread uses it to
/// wait for the queues' jobs, and then to close the queues so that no stream is left at a gate.
class engine_queues {
 public:
  /// The flag memory holds the flags of each queue, and then, at this offset, a word that stays
  /// zero. A gate that waits on that word is always open.
  static constexpr std::size_t zero_offset = tuning::max_rings * sizeof(flags);
  static constexpr std::size_t flag_bytes = zero_offset + 4 * kib;

  /// `on_cut` is called if the process's exit cuts any job short.
  CUFERRY_COLD engine_queues(worker_team& workers, std::function<void()> on_cut)
      : workers_(workers),
        flag_memory_(workers.take_flag_memory(flag_bytes)),
        on_cut_(std::move(on_cut)),
        exit_hook_(process_.add_exit_hook(
            {[this](bool first) { return look_at_exit(first); }, [this] { stop(); }})) {}

  engine_queues(const engine_queues&) = delete;
  engine_queues& operator=(const engine_queues&) = delete;

  /// All jobs must have been released.
  CUFERRY_COLD ~engine_queues() {
    process_.remove_exit_hook(exit_hook_);
    for (std::size_t i = 0; i < count_; ++i) workers_.close_queue(*queues_[i]);
    workers_.give_back_flag_memory(flag_memory_);
  }

  [[nodiscard]] std::byte* flag_memory() const { return flag_memory_.front().get(); }

  /// Opens another queue, whose flags are the next ones in `flag_memory`. An engine may open up to
  /// `tuning::max_rings`. Only one thread at a time may call this.
  job_queue& open() {
    // The flags are set by atomic stores rather than constructed, because this memory may come from
    // an earlier engine, and a worker may still be reading it through that engine's queue.
    auto& shared = *reinterpret_cast<flags*>(flag_memory() + count_ * sizeof(flags));
    shared.stream = initial_step;
    shared.host = initial_step;
    job_queue& opened = workers_.open_queue(shared);
    queues_.at(count_) = &opened;
    ++count_;
    // An exiting thread changes the phase before `stop` reads `count_`. So either `stop` sees the
    // new queue and closes it, or this thread sees the new phase and closes it here.
    if (workers_.phase() != process_phase::running) opened.close();
    return opened;
  }

 private:
  /// Tells the exiting thread how many steps the workers have left. Only jobs that were posted
  /// before the `first` look count, so that threads which keep posting can't keep the process
  /// alive.
  CUFERRY_COLD process::exit_state look_at_exit(bool first) {
    if (first) {
      counted_ = count_;
      for (std::size_t i = 0; i < counted_; ++i) goals_[i] = queues_[i]->last_posted_step();
    }
    std::uint64_t left = 0;
    for (std::size_t i = 0; i < counted_; ++i) {
      // A graph's queue starts its steps over, and so may end short of its goal.
      if (queues_[i]->busy()) left += queues_[i]->host_steps_until(goals_[i]);
    }
    return {left > 0, false, left};
  }

  CUFERRY_COLD void stop() {
    bool cut = false;
    for (std::size_t i = 0; i < count_; ++i) cut = queues_[i]->close() || cut;
    if (cut) on_cut_();
  }

  worker_team& workers_;
  // One mapping. It is held in a list so that giving it back is a splice, which can't fail.
  std::list<mapping> flag_memory_;
  const std::function<void()> on_cut_;
  std::array<job_queue*, tuning::max_rings> queues_{};
  std::atomic<std::size_t> count_{0};

  // The members below serve only the process's exit. At the first look there were `counted_`
  // queues, and `goals_` holds the last step that had been posted to each.
  std::array<std::uint32_t, tuning::max_rings> goals_{};
  std::size_t counted_ = 0;
  process& process_ = process::watch();
  process::exit_hook exit_hook_;
};

CUFERRY_DETAIL_END
