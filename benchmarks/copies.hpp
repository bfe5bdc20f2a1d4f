#pragma once

// The plain copies that the cases race.

#include <cuferry/policy.hpp>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>

#include "harness.hpp"
#include "support/buffers.hpp"
#include "support/streams.hpp"

namespace bench {

enum class way { up, down };

inline std::string name_of(way towards) { return towards == way::up ? "up" : "down"; }

inline std::string name_of(way towards, std::size_t bytes) {
  return name_of(towards) + "/" + size_name(bytes);
}

inline std::string name_of(support::memory kind) {
  return kind == support::memory::pinned ? "pinned" : "pageable";
}

/// Fills the buffers that the copies share, and prepares the default engine, which loads its
/// kernels. Call it once, before any copy. No copy may then exceed `largest` by more than 1 MiB.
void prepare_copies(std::size_t largest);

/// A new part of a large host buffer, so that the CPU's cache has none of it.
std::byte* cold_host(support::memory kind, std::size_t bytes);

/// Device memory for the largest copy.
std::byte* device_memory();

/// `cudaMemcpy`. An upload can return before its DMA ends, so a sync follows that.
void raw_copy(void* dst, const void* src, std::size_t bytes, way towards);

/// Sleeps before each call of `one`, outside its timer.
contender after_pause(const contender& one, std::chrono::microseconds pause);

/// A copy that takes a new part of a large host buffer each time, so that the CPU's cache has none
/// of it.
struct rotating_copy {
  way towards;
  std::size_t bytes;
  support::memory host_kind = support::memory::pageable;
  bool misaligned = false;

  using call =
      std::function<void(std::byte* dst, const std::byte* src, std::size_t, cudaMemcpyKind)>;

  /// Times `copy`, which returns when the bytes have arrived.
  [[nodiscard]] contender by(const call& copy) const;

  /// `raw_copy`.
  [[nodiscard]] contender raw() const;

  /// `cudaMemcpyAsync` and a sync, on pinned memory.
  [[nodiscard]] contender link() const;

  [[nodiscard]] contender blocking(const cuferry::policy& how = {}) const;
  [[nodiscard]] contender async(const cuferry::policy& how = {}) const;

  /// Runs `candidate` once more on new data, and checks the bytes.
  void verify(const contender& candidate) const;
};

/// A copy with buffers and a stream of its own, so that it can run beside others.
class repeated_copy {
 public:
  repeated_copy(way towards, std::size_t bytes, support::memory host_kind);

  [[nodiscard]] cudaStream_t where() const { return own_.get(); }
  [[nodiscard]] cuferry::policy policy() const { return own_.get(); }

  /// `cudaMemcpyAsync` in chunks of that size, and a sync.
  void raw(std::size_t chunk = SIZE_MAX) const;
  void ours(const cuferry::policy& how) const;
  void ours_async(const cuferry::policy& how) const;
  void ours_unwatched(const cuferry::policy& how) const;

  /// Checks the destination, which starts out with other bytes.
  void verify() const;

 private:
  support::stream own_;
  support::buffer src_;
  support::buffer dst_;
};

}  // namespace bench
