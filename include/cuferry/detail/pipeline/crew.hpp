#pragma once

#include <cuferry/detail/host/process.hpp>
#include <cuferry/detail/host/worker_pool.hpp>
#include <cuferry/detail/pipeline/lane.hpp>
#include <cuferry/detail/plan/tuning.hpp>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <memory>

CUFERRY_NAMESPACE_BEGIN
namespace detail {

/// An engine's workers, and the lanes that they serve in turn.
class crew {
 public:
  explicit crew(int workers)
      : workers_(*this, workers, {tuning::idle_spin, tuning::gate_spin}), exit_hook_(process_.add_exit_hook([this] {
          for (lane& each : lanes_) each.close();
        })) {}

  crew(const crew&) = delete;
  crew& operator=(const crew&) = delete;

  ~crew() { process_.remove_exit_hook(exit_hook_); }

  /// Returns whether there are workers to post to.
  bool start() { return process::running() && workers_.start(); }

  [[nodiscard]] int size() const { return workers_.size(); }

  /// Opens one more of the `tuning::max_rings` lanes. One thread at a time may call it.
  lane& open_lane(flags& shared) {
    lane& opened = lanes_.at(open_lanes_);
    opened.attach(shared);
    ++open_lanes_;
    return opened;
  }

  /// From here on, `work` completes with no further help from the caller.
  void post(lane& where, const std::shared_ptr<job>& work) {
    // Waking takes longer than the stream takes to get to the job, unless others are ahead of it.
    const int expected = where.busy() ? 1 : std::min(work->threads, tuning::first_summons);
    where.post(work);
    workers_.summon(std::max(expected, demand()));
  }

  /// Runs a piece of `where` on this thread, if one is ready.
  bool help(lane& where) {
    auto piece = where.claim();
    if (!piece && where.renew_offer()) {
      workers_.summon(demand());
      piece = where.claim();
    }
    if (piece) where.run(*piece);
    return piece.has_value();
  }

 private:
  friend worker_pool<crew>;

  bool run_piece(std::size_t turn) {
    const std::size_t count = open_lanes_;
    for (std::size_t i = 0; i < count; ++i) {
      if (help(lanes_[(turn + i) % count])) return true;
    }
    return false;
  }

  [[nodiscard]] bool pending() const {
    return std::any_of(lanes_.begin(), lanes_.begin() + open_lanes_,
                       [](const lane& each) { return each.busy(); });
  }

  /// Threads for the work that is ready, and one to watch the other lanes meanwhile.
  [[nodiscard]] int demand() const {
    int threads = 0;
    int busy = 0;
    const std::size_t count = open_lanes_;
    for (std::size_t i = 0; i < count; ++i) {
      threads += lanes_[i].demand();
      busy += lanes_[i].busy() ? 1 : 0;
    }
    return std::max(threads, std::min(busy, 2));
  }

  std::array<lane, tuning::max_rings> lanes_;
  std::atomic<std::size_t> open_lanes_{0};
  worker_pool<crew> workers_;
  process& process_ = process::watch();  // Kept, since another binary may destroy the engine.
  process::exit_hook exit_hook_;
};

}  // namespace detail
CUFERRY_NAMESPACE_END
