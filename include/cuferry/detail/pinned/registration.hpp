#pragma once

#include <cuferry/detail/cuda/pointer.hpp>
#include <cuferry/detail/machine/mappings.hpp>
#include <cuferry/detail/os/backoff.hpp>
#include <cuferry/detail/os/process.hpp>
#include <cuferry/detail/pinned/region.hpp>

#include <cstddef>
#include <cstdint>
#include <list>
#include <memory>
#include <mutex>

CUFERRY_DETAIL_BEGIN

/// Keeps a range of the caller's memory registered with CUDA. The driver refuses to register memory
/// twice, so all who pin within the range share one object, from any thread. The last of them to
/// let go unregisters the range.
class registration {
  struct entry {
    address_range range;
    context owner;
    /// Expired while the range is being unregistered.
    std::weak_ptr<const registration> holders;
  };

  struct registry {
    /// Returns a live registration that covers `range`, or null. Sets `leaving` if `range` overlaps
    /// one that is being unregistered, which the caller must wait for. The caller holds `mutex`.
    std::shared_ptr<const registration> find(address_range range, bool& leaving) const {
      for (const entry& each : entries) {
        if (each.range.end <= range.start || each.range.start >= range.end) continue;
        if (!each.owner.alive()) continue;
        const bool covers = each.range.start <= range.start && range.end <= each.range.end;
        if (auto shared = covers ? each.holders.lock() : nullptr) return shared;
        leaving = leaving || each.holders.expired();
      }
      return nullptr;
    }

    // Guards `entries`. It is held while a range is registered, so that two threads can't both
    // register the same memory.
    std::mutex mutex;
    std::list<entry> entries;
  };

 public:
  /// Returns a registration that covers the range, and makes one if there is none. Returns null if
  /// some of the range is already pinned in another way, or if the process is exiting.
  static std::shared_ptr<const registration> cover(const char* call, const void* data,
                                                   std::size_t bytes, int device) {
    const std::uintptr_t start = address_of(data);
    if (data == nullptr || bytes > UINTPTR_MAX - start) {
      reject(call, text("%zu bytes at %p are no range of memory", bytes, data));
    }
    const memory_kind kind = inspect(data, bytes).kind;
    if (kind == memory_kind::device || kind == memory_kind::managed) {
      reject(call, "only ordinary host memory can be pinned");
    }
    static auto* const all = new registry;
    const auto made = share_while_running(new registration(*all));
    for (backoff wait;; wait.pause()) {
      const std::scoped_lock lock(all->mutex);
      if (!process::running()) return nullptr;  // Nothing would unregister the range.
      bool leaving = false;
      if (auto shared = all->find({start, start + bytes}, leaving)) return shared;
      if (leaving) continue;
      // Memory that the driver allocated as pinned is ruled out first, because registering it fails
      // as invalid, and not as already registered.
      if (allocation_at(data).kind == memory_kind::pinned) return nullptr;
      return made->pin({{start, start + bytes}, context::of_device(device), made}) ? made : nullptr;
    }
  }

  registration(const registration&) = delete;
  registration& operator=(const registration&) = delete;

  ~registration() {
    if (!pinned_) return;
    clean_up_in(own_->owner, [this] { driver().host_unregister(pointer_to(own_->range.start)); });
    const std::scoped_lock lock(all_.mutex);
    all_.entries.erase(own_);
  }

 private:
  explicit registration(registry& all) : all_(all) {}

  /// Registers the range and lists it in the registry, whose lock the caller holds. Returns false
  /// if some of the range is already registered.
  bool pin(const entry& wanted) {
    std::list<entry> added{wanted};
    const context_scope scope(wanted.owner);
    added.front().owner = resource_owner_of(wanted.owner);
    void* const data = pointer_to(wanted.range.start);
    const std::size_t bytes = wanted.range.end - wanted.range.start;
    CUresult status = register_memory(data, bytes);
    if (status == CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED) return false;
    // A read-only registration is tried only for pages that really can't be written, because the
    // GPU faults if it writes to such a registration.
    if (status != CUDA_SUCCESS && is_read_only(wanted.range)) {
      status = register_memory(data, bytes, CU_MEMHOSTREGISTER_READ_ONLY);
    }
    check_pinned(status, bytes);
    own_ = added.begin();
    all_.entries.splice(all_.entries.end(), added);
    pinned_ = true;
    return true;
  }

  registry& all_;
  std::list<entry>::iterator own_;
  bool pinned_ = false;
};

CUFERRY_DETAIL_END
