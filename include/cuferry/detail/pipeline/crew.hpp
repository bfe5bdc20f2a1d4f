#pragma once

#include <cuferry/detail/host/process.hpp>
#include <cuferry/detail/host/worker_pool.hpp>
#include <cuferry/detail/pipeline/lane.hpp>
#include <cuferry/detail/plan/tuning.hpp>

#include <array>
#include <atomic>
#include <cstddef>
#include <functional>
#include <memory>
#include <utility>

CUFERRY_NAMESPACE_BEGIN
namespace detail {

/// An engine's workers, and the lanes that they serve in turn.
class crew {
 public:
  /// `on_cut` is called if the process's exit cuts jobs short.
  CUFERRY_COLD crew(int workers, std::function<void()> on_cut)
      : workers_(*this, workers, {tuning::idle_spin, tuning::gate_spin}),
        on_cut_(std::move(on_cut)),
        exit_hook_(
            process_.add_exit_hook({[this] { return count_lanes(&lane::settle) == lanes_.size(); },
                                    [this] {
                                      if (count_lanes(&lane::close) > 0) on_cut_();
                                    }})) {}

  crew(const crew&) = delete;
  crew& operator=(const crew&) = delete;

  ~crew() { process_.remove_exit_hook(exit_hook_); }

  /// Returns whether there are workers to post to.
  bool start() {
    process::watch_main_thread<crew>();
    return phase() == process_phase::running && workers_.start();
  }

  [[nodiscard]] process_phase phase() const { return process_.own_phase(); }
  [[nodiscard]] int size() const { return workers_.size(); }

  /// Opens one more of the `tuning::max_rings` lanes. One thread at a time may call it.
  lane& open_lane(flags& shared) {
    lane& opened = lanes_.at(open_lanes_);
    opened.attach(shared);
    ++open_lanes_;
    return opened;
  }

  /// Wakes threads for a job that is about to be posted, because waking takes longer than all that
  /// comes before its first piece. If other jobs are pending, it may well have to wait anyway.
  void expect(int threads) {
    if (pending() == 0) workers_.summon(threads);
  }

  /// From here on, `work` completes with no further help from the caller.
  void post(lane& where, const std::shared_ptr<job>& work) {
    where.post(work);
    workers_.announce();
  }

  /// Runs a piece of `where` on this thread, if one is ready.
  bool help(lane& where) {
    return help(where, [] {});
  }

  /// How many lanes hold a job.
  [[nodiscard]] int pending() const {
    return sum_over_lanes([](const lane& each) { return each.busy() ? 1 : 0; });
  }

 private:
  friend worker_pool<crew>;

  template <class Callback>
  bool help(lane& where, const Callback& starting) {
    auto piece = where.claim();
    if (!piece && where.renew_offer()) {
      workers_.summon(sum_over_lanes([](const lane& each) { return each.demand(); }));
      piece = where.claim();
    }
    if (!piece) return false;
    starting();
    where.run(*piece);
    return true;
  }

  /// Each thread goes on from the lane that it last served, so that busy lanes get equal shares.
  template <class Callback>
  bool run_piece(std::size_t& turn, const Callback& starting) {
    const std::size_t count = open_lanes_;
    for (const bool urgent : {true, false}) {
      for (std::size_t i = 0; i < count; ++i) {
        lane& each = lanes_[(turn + i) % count];
        if (each.urgent() != urgent || !help(each, starting)) continue;
        turn += i + 1;
        return true;
      }
    }
    return false;
  }

  template <class Count>
  [[nodiscard]] int sum_over_lanes(const Count& count_of) const {
    int sum = 0;
    for (std::size_t i = open_lanes_; i > 0; --i) sum += count_of(lanes_[i - 1]);
    return sum;
  }

  std::size_t count_lanes(bool (lane::*action)()) {
    std::size_t count = 0;
    for (lane& each : lanes_) count += (each.*action)() ? 1U : 0U;
    return count;
  }

  std::array<lane, tuning::max_rings> lanes_;
  std::atomic<std::size_t> open_lanes_{0};
  worker_pool<crew> workers_;
  const std::function<void()> on_cut_;
  process& process_ = process::watch();  // Kept, since another binary may destroy the engine.
  process::exit_hook exit_hook_;
};

}  // namespace detail
CUFERRY_NAMESPACE_END
