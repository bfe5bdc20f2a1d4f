#pragma once

#include <cuferry/core/config.hpp>
#include <cuferry/core/statistics.hpp>
#include <cuferry/detail/cuda/device.hpp>
#include <cuferry/detail/cuda/event_pool.hpp>
#include <cuferry/detail/host/cpu_budget.hpp>
#include <cuferry/detail/host/line_copy.hpp>
#include <cuferry/detail/host/spin_lock.hpp>
#include <cuferry/detail/pipeline/ring_table.hpp>
#include <cuferry/detail/pipeline/unwatched.hpp>
#include <cuferry/detail/plan/pace.hpp>

#include <algorithm>
#include <cstddef>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

CUFERRY_NAMESPACE_BEGIN
namespace detail {

/// All that an `engine` is. Its transfers share in owning it.
class engine_state {
 public:
  static std::shared_ptr<engine_state> make(const context& owner, const config& settings) {
    const int cpus = settings.workers > 0 ? settings.workers + 1 : cpu_budget();
    const int workers = settings.workers > 0 ? settings.workers : default_workers(cpus);
    return {new engine_state(owner, settings, workers, cpus == 1), delete_while_running{}};
  }

  void count_staged(std::size_t bytes) {
    const std::scoped_lock lock(totals_lock_);
    ++totals_.staged_copies;
    totals_.staged_bytes += bytes;
  }

  void count_driver(std::size_t bytes, fallback reason) {
    const std::scoped_lock lock(totals_lock_);
    ++totals_.driver_copies;
    totals_.driver_bytes += bytes;
    if (reason == fallback::none) return;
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
  event_pool events;
  ring_table rings;
  unwatched detached;  ///< After what its transfers use, because its destructor waits for them.

 private:
  engine_state(const context& home, const config& settings, int workers, bool one_cpu)
      : owner(home),
        device(device_of(home)),
        power{static_cast<std::size_t>(workers) + 1, can_demote()},
        driver_suffices(one_cpu || shares_host_memory(device)),
        events(home),
        rings(home, settings, workers),
        detached(settings.on_error) {}

  spin_lock totals_lock_;
  statistics totals_;
};

/// This binary's engine for `owner`, made on first need and never destroyed while `owner` lives.
CUFERRY_PER_BINARY inline std::shared_ptr<engine_state> default_engine_for(const context& owner) {
  static spin_lock lock;
  static auto* const engines = new std::vector<std::shared_ptr<engine_state>>;
  const auto find = [&] {
    return std::find_if(engines->begin(), engines->end(),
                        [&](const auto& each) { return each->owner.handle == owner.handle; });
  };
  {
    const std::scoped_lock guard(lock);
    const auto found = find();
    if (found != engines->end() && (*found)->owner.id == owner.id) return *found;
  }
  // A new engine holds no memory or threads yet, so losing a race to make it costs little.
  auto other = engine_state::make(owner, config{});
  const std::scoped_lock guard(lock);
  const auto found = find();
  if (found == engines->end()) return engines->emplace_back(other);
  // An engine with this handle and another id did not survive a device reset.
  if ((*found)->owner.id != owner.id) found->swap(other);
  return *found;
}

}  // namespace detail
CUFERRY_NAMESPACE_END
