#pragma once

#include <cuferry/detail/cuda/scratch.hpp>
#include <cuferry/detail/cuda/stream.hpp>
#include <cuferry/detail/kernels/table.hpp>
#include <cuferry/detail/pipeline/device_stage.hpp>
#include <cuferry/detail/plan/tuning.hpp>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <mutex>
#include <vector>

CUFERRY_NAMESPACE_BEGIN
namespace detail {

/// Whether an engine can use the copy kernels, and for large copies too. Its context must be
/// current in every call.
class kernel_support {
 public:
  /// Loads `table` unless that has been tried, which may wait for the device. Returns how it went.
  cudaError_t load(const kernel_table& table) {
    if (loaded_ == &table) return cudaSuccess;
    const std::scoped_lock lock(mutex_);
    // Each binary that uses the engine brings a table of its own.
    auto tried = std::find_if(tried_.begin(), tried_.end(),
                              [&](const attempt& each) { return each.table == &table; });
    if (tried == tried_.end())
      tried = tried_.insert(tried, {&table, keeping_last_error(table.load)});
    if (tried->status == cudaSuccess) loaded_ = &table;
    return tried->status;
  }

  bool usable(const kernel_table* table) { return table != nullptr && load(*table) == cudaSuccess; }

  [[nodiscard]] bool calibrated() const { return calibrated_; }

  /// Before a calibration, the kernels are neither.
  [[nodiscard]] bool fast(direction way) const { return fast_.at(static_cast<std::size_t>(way)); }
  [[nodiscard]] bool slow(direction way) const { return calibrated() && !fast(way); }

  /// Races the kernels against DMA. Some machines run a kernel's writes to the host at a fraction
  /// of the link's speed, and no attribute tells which. Does nothing if the device is full.
  void calibrate(const kernel_table& table, std::byte* pinned, std::size_t bytes) {
    const std::scoped_lock lock(mutex_);
    const device_scratch device = allocate_scratch(bytes);
    if (!device) return;
    const private_stream stream = create_private_stream();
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

  std::atomic<const kernel_table*> loaded_{nullptr};
  std::atomic<bool> calibrated_{false};
  std::array<std::atomic<bool>, 2> fast_{};

  std::mutex mutex_;
  std::vector<attempt> tried_;
};

}  // namespace detail
CUFERRY_NAMESPACE_END
