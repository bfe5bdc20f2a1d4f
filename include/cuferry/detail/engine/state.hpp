#pragma once

#include <cuferry/config.hpp>
#include <cuferry/detail/cuda/device.hpp>
#include <cuferry/detail/cuda/driver_copy.hpp>
#include <cuferry/detail/cuda/event_pool.hpp>
#include <cuferry/detail/cuda/stopwatch.hpp>
#include <cuferry/detail/engine/bulk_register.hpp>
#include <cuferry/detail/engine/detached_transfers.hpp>
#include <cuferry/detail/engine/kernel_support.hpp>
#include <cuferry/detail/engine/revocable_launches.hpp>
#include <cuferry/detail/engine/stream_usage.hpp>
#include <cuferry/detail/file/byte_budget.hpp>
#include <cuferry/detail/machine/memory_budget.hpp>
#include <cuferry/detail/os/spin_lock.hpp>
#include <cuferry/detail/routing/route.hpp>
#include <cuferry/detail/routing/staging_ledger.hpp>
#include <cuferry/detail/staging/ring_table.hpp>
#include <cuferry/route.hpp>
#include <cuferry/statistics.hpp>
#include <cuferry/transfer_report.hpp>

#include <algorithm>
#include <cstddef>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>

CUFERRY_DETAIL_BEGIN

/// What an engine takes of the host, apart from pinned memory. The default engines share one.
struct host_resources {
  explicit host_resources(const config& settings)
      : workers(settings.workers, settings.low_latency),
        file_buffers(settings.file_buffer_bytes != 0 ? settings.file_buffer_bytes
                                                     : default_file_buffer_bytes()) {}

  worker_team workers;
  byte_budget file_buffers;
  byte_budget pending_saves{tuning::max_pending_saves};
};

/// All that an `engine` is. Its transfers share in owning it.
class engine_state : public std::enable_shared_from_this<engine_state> {
 public:
  /// One that is made for a green context serves its primary context and all the green ones of
  /// that.
  CUFERRY_COLD static std::shared_ptr<engine_state> make(const context& user,
                                                         const config& settings,
                                                         std::shared_ptr<host_resources> host) {
    const context_scope as_user(user);
    const context owner = resource_owner_of(user);
    const context_scope as_owner(owner);
    return share_while_running(new engine_state(owner, settings, std::move(host)));
  }

  engine_state(const engine_state&) = delete;
  engine_state& operator=(const engine_state&) = delete;
  CUFERRY_COLD ~engine_state() = default;

  /// Does nothing if `table` is null. It can wait for the device.
  void load_kernels(const kernel_table* table) {
    if (table == nullptr || kernels.loaded(table)) return;
    const context_scope scope(owner);
    kernels.load(*table);
  }

  void prepare(const kernel_table* table) {
    if (!owner.alive()) throw reset_error();
    const context_scope scope(owner);
    rings.prepare();
    if (table == nullptr || kernels.load(*table) != cudaSuccess) return;
    launch_streams.prepare();
    // An engine that was made before `main` may have missed some conversions.
    keeping_last_error(table->load);
    // Beside other traffic, a calibration would disturb it and measure it.
    if (!rings.idle() || bulk.any()) return;
    lease_pool& pool = rings.pool();
    if (const auto slot = pool.try_acquire(std::min(tuning::calibration_bytes, pool.max_lease()))) {
      kernels.calibrate(*table, slot.data(), slot.size());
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
    totals_.workers = host->workers.size();
    return totals_;
  }

  [[nodiscard]] process_phase phase() const { return host->workers.phase(); }

  /// Whether staging beats the driver's own copy for a caller who would wait for either.
  bool staging_pays(const copy_facts& copy) {
    if (shares_memory || host->workers.resources().threads == 1) return false;
    if (!keeps_account_of(copy)) return true;
    const std::scoped_lock lock(ledger_lock_);
    return ledger_.staging_pays(copy.way(), copy.bytes, staging_ledger::clock::now());
  }

  /// The driver is no rival for other shapes, and a program that sets the workers wants them used.
  [[nodiscard]] bool keeps_account_of(const copy_facts& copy) const {
    return host->workers.adapts() && copy.is_flat() && copy.urgency == priority::normal &&
           copy.wanted != route::kernel &&
           copy.bytes >= copy.least_staged(host->workers.low_latency());
  }

  /// For a copy that it keeps account of, and that `began` when its stream had drained.
  void note_time(const copy_facts& copy, bool staged, staging_ledger::clock::time_point began) {
    const auto now = staging_ledger::clock::now();
    const std::scoped_lock lock(ledger_lock_);
    if (staged) {
      ledger_.note_staged(copy.way(), copy.bytes, now - began, now);
    } else {
      ledger_.note_driver(copy.way(), copy.bytes, now - began, now);
    }
  }

  [[nodiscard]] error reset_error() const {
    return cuda_error(cudaErrorContextIsDestroyed,
                      text("device %d was reset after this engine was made", device));
  }

  const context owner;
  const int device;
  const std::shared_ptr<host_resources> host;
  const bool shares_memory;  ///< The GPU reaches ordinary memory as well as it does pinned memory.
  const bool one_copy_engine;  ///< Uploads and downloads contend.
  const bool batches;          ///< The driver takes many copies in one call.
  const double link_rate;      ///< Bytes a second, roughly.
  event_pool events;
  device_clock timestamps;
  kernel_support kernels;
  launch_stream_pool launch_streams;
  bulk_register bulk;
  lag_record lags;
  stream_table streams;
  ring_table rings;
  detached_transfers
      detached;  ///< After what its transfers use, because its destructor waits for them.

 private:
  CUFERRY_COLD engine_state(const context& home, const config& settings,
                            std::shared_ptr<host_resources> resources)
      : owner(home),
        device(current_context_device()),
        host(std::move(resources)),
        shares_memory(shares_host_memory(device)),
        one_copy_engine((settings.copy_engines > 0 ? settings.copy_engines : copy_engines(device)) <
                        2),
        batches(batches_copies(device)),
        link_rate(pci_device_of(device).link_rate().value_or(tuning::usual_link_rate)),
        events(home, CU_EVENT_DISABLE_TIMING),
        timestamps(home),
        kernels(home),
        launch_streams(home),
        rings(home, device, settings, host->workers, [this] { detached.report_exit(); }),
        detached(settings.on_error) {}

  spin_lock totals_lock_;
  statistics totals_;
  spin_lock ledger_lock_;
  staging_ledger ledger_;
};

CUFERRY_DETAIL_END
