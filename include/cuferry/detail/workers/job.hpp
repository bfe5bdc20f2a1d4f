#pragma once

#include <cuferry/detail/common/arithmetic.hpp>
#include <cuferry/detail/common/copy_types.hpp>
#include <cuferry/detail/staging/chunk_plan.hpp>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <utility>
#include <vector>

CUFERRY_DETAIL_BEGIN

/// Fills or drains part of a slot, `offset` bytes into the transfer. It runs on several threads at
/// once, and must not throw. It must not call CUDA or wait for anything that does, because a CUDA
/// call can block until the stream moves on, while the stream is waiting for this very stage.
using host_stage = std::function<void(std::size_t offset, std::byte* slot, std::size_t bytes)>;

/// The host's part of one staged transfer: its chunks, each cut into *slices* that threads run in
/// parallel. The calling thread makes the job and posts it to a `job_queue`. From then on, workers
/// and waiting callers run its slices through that queue.
///
/// The stream and the workers each report their progress in a flag, to which they write `step(n)`
/// once they have finished `n` chunks. The stream of an upload writes `step(0)` when it gets to the
/// job, and then only the steps that free a slot for a later chunk.
class job {
 public:
  job(direction towards, std::vector<chunk> plan, host_stage stage, int thread_count,
      std::uint32_t first_step, bool is_urgent = false)
      : way(towards),
        chunks(std::move(plan)),
        threads(thread_count),
        urgent(is_urgent),
        stage_(std::move(stage)),
        first_step_(first_step),
        unfinished_(chunks.size()) {
    first_slice_.reserve(chunks.size() + 1);
    first_slice_.push_back(0);
    for (std::size_t i = 0; i < chunks.size(); ++i) {
      const chunk& c = chunks[i];
      const auto slices =
          static_cast<std::uint32_t>(round_up(c.phase + c.bytes, c.slice) / c.slice);
      unfinished_[i].slices.store(slices, std::memory_order_relaxed);
      first_slice_.push_back(first_slice_.back() + slices);
    }
  }

  const direction way;
  const std::vector<chunk> chunks;
  const int threads;  ///< How many threads the job can keep busy.
  const bool urgent;  ///< Workers take this job's slices before those of jobs that are not urgent.

  [[nodiscard]] std::uint32_t step(std::size_t chunks_done) const {
    return first_step_ + static_cast<std::uint32_t>(chunks_done);
  }

  [[nodiscard]] std::uint32_t last_step() const { return step(chunks.size()); }

  /// Whether the workers have let go of the caller's memory for good.
  [[nodiscard]] bool released() const { return outcome_ != outcome::open; }

  /// Whether the workers were called off before they had finished the job.
  [[nodiscard]] bool cut_short() const { return outcome_ == outcome::cut_short; }

 private:
  friend class job_queue;

  enum class outcome { open, complete, cut_short };

  struct alignas(cache_line) counter {
    std::atomic<std::uint32_t> slices;
  };

  void release(outcome how) { outcome_ = how; }

  /// The step that the stream must reach before the workers may start on chunk `index`. An upload
  /// needs the chunk's slot to be free, and a download needs the chunk to have arrived in its slot.
  [[nodiscard]] std::uint32_t step_before(std::size_t index) const {
    return step(way == direction::upload ? chunks[index].after : index + 1);
  }

  /// Runs one of the slices, which are numbered across chunks. Returns whether that finished the
  /// slice's chunk. Once the slice is counted as done, another thread may retire and free the job,
  /// so the caller must not use the job afterwards.
  bool run(std::uint32_t slice) {
    const auto index =
        static_cast<std::size_t>(std::upper_bound(first_slice_.begin(), first_slice_.end(), slice) -
                                 first_slice_.begin() - 1);
    const chunk& c = chunks[index];
    const std::size_t nth = slice - first_slice_[index];
    const std::size_t begin = std::max(nth * c.slice, c.phase) - c.phase;
    const std::size_t end = std::min((nth + 1) * c.slice - c.phase, c.bytes);
    stage_(c.offset + begin, pointer_to(address_of(c.slot) + begin), end - begin);
    return unfinished_[index].slices.fetch_sub(1, std::memory_order_acq_rel) == 1;
  }

  /// Counts the slices from `slice` on as done, without running them.
  void skip_from(std::uint32_t slice) {
    for (std::size_t i = 0; i < chunks.size(); ++i) {
      if (first_slice_[i + 1] <= slice) continue;
      unfinished_[i].slices -= first_slice_[i + 1] - std::max(slice, first_slice_[i]);
      skipped_ = true;
    }
    offered_chunks_ = chunks.size();
  }

  const host_stage stage_;
  const std::uint32_t first_step_;
  // The number of each chunk's first slice, followed by the total number of slices.
  std::vector<std::uint32_t> first_slice_;
  std::vector<counter> unfinished_;  // For each chunk, how many of its slices are not done yet.

  // The members below are written under the lock of the job's queue. Any thread may read `outcome_`
  // without that lock.
  alignas(cache_line) std::atomic<outcome> outcome_{outcome::open};
  std::size_t offered_chunks_ = 0;   // The leading chunks whose slices were offered or skipped.
  std::size_t finished_chunks_ = 0;  // The leading chunks whose slices are all done.
  bool skipped_ = false;
};

CUFERRY_DETAIL_END
