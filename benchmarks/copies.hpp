#pragma once

// The plain copies that the cases race.

#include <cuferry/policy.hpp>

#include <cstddef>
#include <string>

#include "harness.hpp"
#include "support/buffers.hpp"

namespace bench {

enum class way { up, down };

inline std::string name_of(way towards) { return towards == way::up ? "up" : "down"; }

/// A copy that takes a new part of a large host buffer each time, so that the CPU's cache has none
/// of it.
struct rotating_copy {
  way towards;
  std::size_t bytes;
  support::memory host_kind = support::memory::pageable;
  bool misaligned = false;

  /// `cudaMemcpy`, and a sync because it can return before the DMA ends.
  [[nodiscard]] contender raw() const;

  /// `cudaMemcpyAsync` and a sync, on pinned memory.
  [[nodiscard]] contender link() const;

  [[nodiscard]] contender blocking(const cuferry::policy& how = {}) const;
  [[nodiscard]] contender async(const cuferry::policy& how = {}) const;

  /// Runs `candidate` once more on new data, and checks the bytes.
  void verify(const contender& candidate) const;
};

}  // namespace bench
