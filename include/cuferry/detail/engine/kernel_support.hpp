#pragma once

#include <cuferry/detail/common/tuning.hpp>
#include <cuferry/detail/cuda/scratch.hpp>
#include <cuferry/detail/cuda/stream.hpp>
#include <cuferry/detail/engine/device_stage.hpp>
#include <cuferry/detail/kernels/table.hpp>
#include <cuferry/detail/os/spin_lock.hpp>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <mutex>
#include <optional>
#include <vector>

CUFERRY_DETAIL_BEGIN

/// Loads the copy kernels for an engine, and remembers whether they are loaded and whether they are
/// fast enough for large copies. Any calling thread may use it, with the engine's context current.
class kernel_support {
 public:
  explicit kernel_support(const context& owner) : owner_(owner) {}

  /// Loads `table`, which may wait for the device, and returns the status. If a load of `table` has
  /// been tried before, it returns the status of that attempt instead.
  cudaError_t load(const kernel_table& table) {
    const std::scoped_lock lock(loading_);
    return load_alone(table);
  }

  /// Like `load`, but returns `cudaErrorNotReady` if other kernels hold every SM, or another thread
  /// is loading. A load waits for all running kernels, and those may be waiting for the caller's
  /// copy.
  cudaError_t try_load(const kernel_table& table) {
    if (const auto status = outcome_of(table)) return *status;
    const std::unique_lock lock(loading_, std::try_to_lock);
    return lock && has_free_sm() ? load_alone(table) : cudaErrorNotReady;
  }

  bool loaded(const kernel_table* table) {
    return table != nullptr && outcome_of(*table) == cudaSuccess;
  }

  [[nodiscard]] bool calibrated() const { return calibrated_; }

  /// Until a calibration has run, the kernels count as neither fast nor slow.
  [[nodiscard]] bool fast(direction way) const { return fast_.at(static_cast<std::size_t>(way)); }
  [[nodiscard]] bool slow(direction way) const { return calibrated() && !fast(way); }

  /// Times the kernels against DMA in each direction. Some machines run a kernel's writes to the
  /// host at a fraction of the link's speed, and no device attribute tells which machines do. It
  /// does nothing if the device has no memory to spare.
  void calibrate(const kernel_table& table, std::byte* pinned, std::size_t bytes) {
    const std::scoped_lock lock(loading_);
    const device_scratch device = allocate_scratch(owner_, bytes);
    if (!device) return;
    const private_stream stream = create_private_stream(owner_);
    for (const direction way : {direction::upload, direction::download}) {
      const byte_copy copy = way == direction::upload ? byte_copy{device.get(), pinned, bytes}
                                                      : byte_copy{pinned, device.get(), bytes};
      fast_.at(static_cast<std::size_t>(way)) =
          best_time({way, stream.get(), &table}, copy) <=
          best_time({way, stream.get(), nullptr}, copy) * tuning::max_kernel_slowdown;
    }
    calibrated_ = true;
  }

 private:
  using clock = std::chrono::steady_clock;

  struct attempt {
    const kernel_table* table;
    cudaError_t status;
  };

  /// The status of loading `table`, or nothing if that hasn't been tried. There can be several
  /// tables, because each binary that uses the engine brings its own.
  std::optional<cudaError_t> outcome_of(const kernel_table& table) {
    if (loaded_ == &table) return cudaSuccess;
    const std::scoped_lock lock(tried_lock_);
    for (const attempt& each : tried_) {
      if (each.table == &table) return each.status;
    }
    return std::nullopt;
  }

  /// `loading_` must be held.
  cudaError_t load_alone(const kernel_table& table) {
    if (const auto status = outcome_of(table)) return *status;
    const cudaError_t status = keeping_last_error(table.load);
    const std::scoped_lock lock(tried_lock_);
    tried_.push_back({&table, status});
    if (status == cudaSuccess) loaded_ = &table;
    return status;
  }

  /// Finds out whether an SM is free, by seeing whether a small copy within the device finishes
  /// soon. The driver does that copy with a kernel of its own, which is always loaded.
  CUFERRY_COLD bool has_free_sm() {
    constexpr std::size_t bytes = tuning::sm_probe_bytes;
    if (!probe_stream_) probe_stream_ = create_private_stream(owner_);
    if (!probe_memory_) probe_memory_ = allocate_scratch(owner_, 2 * bytes);
    const auto is_done = [&] { return driver().stream_query(probe_stream_.get()) == CUDA_SUCCESS; };
    if (!probe_memory_ || !is_done()) return false;
    enqueue_copy({probe_memory_.get(), probe_memory_.get() + bytes, bytes}, probe_stream_.get());
    for (backoff wait; wait.waited() < tuning::sm_probe_patience; wait.pause()) {
      if (is_done()) return true;
    }
    return is_done();
  }

  static clock::duration best_time(const device_stage& move, const byte_copy& copy) {
    auto best = clock::duration::max();
    for (int run = 0; run < tuning::calibration_runs; ++run) {
      const auto start = clock::now();
      move(copy);
      synchronize(move.stream);
      best = std::min(best, clock::now() - start);
    }
    return best;
  }

  const context owner_;
  std::atomic<const kernel_table*> loaded_{nullptr};
  std::atomic<bool> calibrated_{false};
  std::array<std::atomic<bool>, 2> fast_{};

  spin_lock tried_lock_;  // Guards `tried_`, so that reading it never waits for a load.
  std::vector<attempt> tried_;

  // Lets one thread at a time load or calibrate, and guards the members below. It is held while
  // waiting for the device, so `try_load` never waits for it.
  std::mutex loading_;
  private_stream probe_stream_;
  device_scratch probe_memory_;  // Kept, because freeing it waits for the device.
};

CUFERRY_DETAIL_END
