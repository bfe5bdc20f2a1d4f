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

/// The queues that one engine has opened in a team, and their flags. It sees their jobs through the
/// process's exit.
class engine_queues {
 public:
  /// Each queue's flags, and then a word that stays zero.
  static constexpr std::size_t zero_offset = tuning::max_rings * sizeof(flags);
  static constexpr std::size_t flag_bytes = zero_offset + 4 * kib;

  /// `on_cut` is called if the exit cuts jobs short.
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

  /// Opens one more of `tuning::max_rings`, whose flags are the next in `flag_memory`. One thread
  /// at a time may call it.
  job_queue& open() {
    // The words are stored rather than constructed, since a worker may be reading an old queue's.
    auto& shared = *reinterpret_cast<flags*>(flag_memory() + count_ * sizeof(flags));
    shared.stream = initial_step;
    shared.host = initial_step;
    job_queue& opened = workers_.open_queue(shared);
    queues_.at(count_) = &opened;
    ++count_;
    // The exit changes the phase before it counts the queues, so one of us closes this one.
    if (workers_.phase() != process_phase::running) opened.close();
    return opened;
  }

 private:
  /// Jobs that other threads post after the first look don't keep the process alive.
  CUFERRY_COLD process::exit_state look_at_exit(bool first) {
    if (first) {
      counted_ = count_;
      for (std::size_t i = 0; i < counted_; ++i) goals_[i] = queues_[i]->last_posted_step();
    }
    std::uint64_t left = 0;
    for (std::size_t i = 0; i < counted_; ++i) left += queues_[i]->host_steps_until(goals_[i]);
    return {left > 0, false, left};
  }

  CUFERRY_COLD void stop() {
    bool cut = false;
    for (std::size_t i = 0; i < count_; ++i) cut = queues_[i]->close() || cut;
    if (cut) on_cut_();
  }

  worker_team& workers_;
  std::list<mapping> flag_memory_;  // One mapping, as a list so that giving it back can't fail.
  const std::function<void()> on_cut_;
  std::array<job_queue*, tuning::max_rings> queues_{};
  std::atomic<std::size_t> count_{0};

  // Only for the exit.
  std::array<std::uint32_t, tuning::max_rings> goals_{};
  std::size_t counted_ = 0;
  process& process_ = process::watch();
  process::exit_hook exit_hook_;
};

CUFERRY_DETAIL_END
