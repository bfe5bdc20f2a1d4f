#pragma once

#include <cuferry/core/config.hpp>
#include <cuferry/core/route.hpp>
#include <cuferry/core/statistics.hpp>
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
#include <string>

CUFERRY_NAMESPACE_BEGIN
namespace detail {

/// All that an `engine` is. Its transfers share in owning it.
class engine_state {
 public:
  /// Loads `table` too, unless it is null.
  static std::shared_ptr<engine_state> make(const context& owner, const config& settings,
                                            const kernel_table* table) {
    const int cpus = settings.workers > 0 ? settings.workers + 1 : cpu_budget();
    const int workers = settings.workers > 0 ? settings.workers : default_workers(cpus);
    const context_scope scope(owner);
    std::shared_ptr<engine_state> made(new engine_state(owner, settings, workers, cpus == 1),
                                       delete_while_running{});
    made->kernels.usable(table);
    return made;
  }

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

  /// Comes before enqueuing. Waiting here instead of on a full queue keeps the driver's locks free
  /// for other threads.
  void make_room(CUstream stream, std::size_t steps, std::size_t more_entries) {
    if (2 * steps + more_entries > tuning::max_queue_entries) wait_for_earlier_work(stream, events);
  }

  void count(std::size_t bytes, bool staged, route via) {
    const std::scoped_lock lock(totals_lock_);
    ++(staged ? totals_.staged_copies : totals_.direct_copies);
    (staged ? totals_.staged_bytes : totals_.direct_bytes) += bytes;
    if (via == route::kernel) ++totals_.kernel_copies;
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

  [[nodiscard]] error reset_error() const {
    return cuda_error(cudaErrorContextIsDestroyed,
                      "device " + std::to_string(device) + " was reset after this engine was made");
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
  engine_state(const context& home, const config& settings, int workers, bool one_cpu)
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
        rings(home, settings, workers),
        detached(settings.on_error) {}

  spin_lock totals_lock_;
  statistics totals_;
};

}  // namespace detail
CUFERRY_NAMESPACE_END
