#pragma once

#include <cuferry/config.hpp>
#include <cuferry/detail/cuda/device.hpp>
#include <cuferry/detail/cuda/driver_copy.hpp>
#include <cuferry/detail/cuda/event_pool.hpp>
#include <cuferry/detail/cuda/stopwatch.hpp>
#include <cuferry/detail/engine/bulk_register.hpp>
#include <cuferry/detail/engine/detached_transfers.hpp>
#include <cuferry/detail/engine/index_faults.hpp>
#include <cuferry/detail/engine/kernel_support.hpp>
#include <cuferry/detail/engine/revocable_launches.hpp>
#include <cuferry/detail/engine/scratch_pool.hpp>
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

/// What an engine uses on the host, apart from pinned memory: worker threads, and the budgets for
/// file transfers. All default engines share one of these.
struct host_resources {
  explicit host_resources(const config& settings)
      : workers(settings.workers, settings.low_latency),
        file_buffers(settings.file_buffer_bytes != 0 ? settings.file_buffer_bytes
                                                     : default_file_buffer_bytes()) {}

  worker_team workers;
  byte_budget file_buffers;
  byte_budget pending_saves{tuning::max_pending_saves};
};

/// Everything behind a public `engine`: the staging memory, events, kernels and records for the
/// transfers of one CUDA context. Any number of calling threads may use it at once; its parts do
/// their own locking. Each transfer's completion shares ownership of it, so it outlives them.
class engine_state : public std::enable_shared_from_this<engine_state> {
 public:
  /// Makes an engine for `user`. If `user` is a green context, the engine belongs to the device's
  /// primary context, and serves that context and all of its green contexts.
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

  /// Loads the kernels of `table`, which can wait for the device. Does nothing if `table` is null.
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
    // Conversion kernels register themselves during static initialisation. An engine that loaded
    // its kernels before `main` may have missed some of them, so load again.
    keeping_last_error(table->load);
    // A calibration would slow any transfers that are running, and they would distort its result.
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

  /// Whether the ledger decides between staging and the driver for this copy. It does so only for
  /// flat copies, because the driver is no rival for other shapes. Nor does it if the program has
  /// set the number of workers, because such a program wants those workers used.
  [[nodiscard]] bool keeps_account_of(const copy_facts& copy) const {
    return host->workers.adapts() && copy.is_flat() && copy.urgency == priority::normal &&
           copy.wanted != route::kernel &&
           copy.bytes >= copy.least_staged(host->workers.low_latency());
  }

  /// Enters the time of a copy in the ledger. `keeps_account_of(copy)` must hold, and `began` must
  /// be after the stream's earlier work had finished, so that only the copy itself is timed.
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
  const bool one_copy_engine;  ///< Uploads and downloads contend for one copy engine.
  const bool batches;          ///< The driver takes many copies in one call.
  const double link_rate;      ///< The link's rough speed, in bytes a second.
  event_pool events;
  device_clock timestamps;
  kernel_support kernels;
  launch_stream_pool launch_streams;
  scratch_pool scratch;
  fault_word_pool fault_words;
  bulk_register bulk;
  lag_record lags;
  stream_table streams;
  ring_table rings;
  /// Declared after the members that its transfers use, because its destructor waits for those
  /// transfers.
  detached_transfers detached;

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
        launch_streams(events),
        scratch(events),
        fault_words(home),
        rings(home, device, settings, host->workers, [this] { detached.report_exit(); }),
        detached(settings.on_error) {}

  spin_lock totals_lock_;  // Guards `totals_`.
  statistics totals_;
  spin_lock ledger_lock_;  // Guards `ledger_`.
  staging_ledger ledger_;
};

CUFERRY_DETAIL_END
