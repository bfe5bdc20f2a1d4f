#pragma once

#include <cuferry/core/config.hpp>
#include <cuferry/core/route.hpp>
#include <cuferry/core/statistics.hpp>
#include <cuferry/core/transfer_report.hpp>
#include <cuferry/detail/cuda/device.hpp>
#include <cuferry/detail/cuda/device_clock.hpp>
#include <cuferry/detail/cuda/driver_copy.hpp>
#include <cuferry/detail/cuda/event_pool.hpp>
#include <cuferry/detail/host/byte_budget.hpp>
#include <cuferry/detail/host/cpu_budget.hpp>
#include <cuferry/detail/host/line_copy.hpp>
#include <cuferry/detail/host/spin_lock.hpp>
#include <cuferry/detail/pipeline/kernel_support.hpp>
#include <cuferry/detail/pipeline/ring_table.hpp>
#include <cuferry/detail/pipeline/traffic.hpp>
#include <cuferry/detail/pipeline/unwatched.hpp>
#include <cuferry/detail/plan/pace.hpp>

#include <algorithm>
#include <cstddef>
#include <memory>
#include <mutex>
#include <optional>

CUFERRY_NAMESPACE_BEGIN
namespace detail {

/// All that an `engine` is. Its transfers share in owning it.
class engine_state {
 public:
  /// Loads `table` too, unless it is null.
  CUFERRY_COLD static std::shared_ptr<engine_state> make(const context& owner,
                                                         const config& settings,
                                                         const kernel_table* table) {
    const int cpus = settings.workers > 0 ? settings.workers + 1 : cpu_budget();
    const int workers = settings.workers > 0 ? settings.workers : default_workers(cpus);
    const context_scope scope(owner);
    auto made = share<delete_while_running>(new engine_state(owner, settings, workers, cpus == 1));
    made->kernels.usable(table);
    return made;
  }

  engine_state(const engine_state&) = delete;
  engine_state& operator=(const engine_state&) = delete;
  CUFERRY_COLD ~engine_state() = default;

  void prepare(const kernel_table* table) {
    if (!owner.alive()) throw reset_error();
    const context_scope scope(owner);
    rings.prepare();
    if (!kernels.usable(table)) return;
    // An engine that was made before `main` may have missed some conversions.
    keeping_last_error(table->load);
    // Beside other traffic, a calibration would disturb it and measure it.
    if (!rings.idle() || bulk.any()) return;
    staging_pool& pool = rings.pool();
    if (const auto host = pool.try_acquire(std::min(tuning::calibration_bytes, pool.max_lease()))) {
      kernels.calibrate(*table, static_cast<std::byte*>(host.data()), host.size());
    }
  }

  void count(const transfer_report& part) {
    if (part.fell_back != fallback::none) count_fallback(part.fell_back);
    const std::scoped_lock lock(totals_lock_);
    ++(part.staged ? totals_.staged_copies : totals_.direct_copies);
    (part.staged ? totals_.staged_bytes : totals_.direct_bytes) += part.bytes;
    if (part.via == route::kernel) ++totals_.kernel_copies;
  }

  void count_fallback(fallback reason) {
    const std::scoped_lock lock(totals_lock_);
    ++totals_.fallbacks;
    totals_.last_fallback = reason;
  }

  statistics stats() {
    const std::scoped_lock lock(totals_lock_);
    totals_.pinned_bytes = rings.pinned_bytes();
    totals_.workers = rings.workers().size();
    return totals_;
  }

  process_phase phase() { return rings.workers().phase(); }

  [[nodiscard]] error reset_error() const {
    return cuda_error(cudaErrorContextIsDestroyed,
                      text("device %d was reset after this engine was made", device));
  }

  const context owner;
  const int device;
  const host_power power;      ///< Of the workers and one caller.
  const bool driver_suffices;  ///< Staging can't beat a blocking driver call here.
  const bool one_copy_engine;  ///< Uploads and downloads contend.
  const bool batches;          ///< The driver takes many copies in one call.
  const double link_rate;      ///< Bytes a second, roughly.
  event_pool events;
  device_clock timestamps;
  kernel_support kernels;
  bulk_register bulk;
  lag_record lags;
  turn_meter turns;
  byte_budget file_buffers;
  byte_budget pending_saves{tuning::max_pending_saves};
  ring_table rings;
  unwatched detached;  ///< After what its transfers use, because its destructor waits for them.

 private:
  CUFERRY_COLD engine_state(const context& home, const config& settings, int workers, bool one_cpu)
      : owner(home),
        device(current_context_device()),
        power{static_cast<std::size_t>(workers) + 1, can_demote()},
        driver_suffices(one_cpu || shares_host_memory(device)),
        one_copy_engine((settings.copy_engines > 0 ? settings.copy_engines : copy_engines(device)) <
                        2),
        batches(batches_copies(device)),
        link_rate(pci_device_of(device).link_rate().value_or(tuning::usual_link_rate)),
        events(home, CU_EVENT_DISABLE_TIMING),
        timestamps(home),
        file_buffers(settings.file_buffer_bytes),
        rings(home, device, settings, workers, [this] { detached.report_exit(); }),
        detached(settings.on_error) {}

  spin_lock totals_lock_;
  statistics totals_;
};

}  // namespace detail
CUFERRY_NAMESPACE_END
