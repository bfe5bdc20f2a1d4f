#pragma once

#include <cuferry/core/arithmetic.hpp>
#include <cuferry/core/copy_terms.hpp>
#include <cuferry/detail/plan/chunks.hpp>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <utility>
#include <vector>

CUFERRY_NAMESPACE_BEGIN
namespace detail {

/// Fills or drains part of a slot, `offset` bytes into the transfer. It runs on several threads at
/// once, and must not throw, call CUDA or wait for anything that does.
using host_stage = std::function<void(std::size_t offset, std::byte* slot, std::size_t bytes)>;

/// One transfer's passage through a ring.
///
/// The stream and the workers each tell their progress in a flag: `step(n)` once they have finished
/// `n` chunks. The stream of an upload also writes `step(0)` when it gets to the job.
class job {
 public:
  job(direction towards, std::vector<chunk> plan, host_stage stage, int thread_count,
      std::uint32_t first_step)
      : way(towards),
        chunks(std::move(plan)),
        threads(thread_count),
        stage_(std::move(stage)),
        first_step_(first_step) {
    unfinished_.reserve(chunks.size());
    for (const chunk& c : chunks) unfinished_.push_back(c.bytes);
  }

  const direction way;
  const std::vector<chunk> chunks;
  const int threads;  ///< How many it can keep busy.

  [[nodiscard]] std::uint32_t step(std::size_t chunks_done) const {
    return first_step_ + static_cast<std::uint32_t>(chunks_done);
  }

  [[nodiscard]] std::uint32_t last_step() const { return step(chunks.size()); }

  /// Whether the workers have let go of the caller's memory for good.
  [[nodiscard]] bool released() const { return outcome_ != outcome::open; }

  /// Whether they were called off before they had finished.
  [[nodiscard]] bool cut_short() const { return outcome_ == outcome::cut_short; }

 private:
  friend class lane;

  enum class outcome { open, complete, cut_short };

  const host_stage stage_;
  const std::uint32_t first_step_;
  std::atomic<outcome> outcome_{outcome::open};

  // Guarded by the lock of the job's lane.
  alignas(cache_line) std::size_t next_chunk_ = 0;
  std::size_t claimed_ = 0;  // Bytes of the next chunk.
  std::size_t finished_chunks_ = 0;
  int running_ = 0;  // Pieces.
  bool cancelled_ = false;
  std::vector<std::size_t> unfinished_;  // Bytes of each chunk.
};

}  // namespace detail
CUFERRY_NAMESPACE_END
