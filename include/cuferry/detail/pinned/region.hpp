#pragma once

#include <cuferry/detail/cuda/context.hpp>
#include <cuferry/detail/cuda/device.hpp>
#include <cuferry/detail/os/pages.hpp>
#include <cuferry/detail/pinned/fork_copy.hpp>
#include <cuferry/detail/pinned/numa.hpp>

#include <cstddef>
#include <cstdint>
#include <optional>

CUFERRY_DETAIL_BEGIN

/// Pins a range of host memory, and maps it for every device.
[[nodiscard]] inline CUresult register_memory(void* data, std::size_t bytes, unsigned flags = 0) {
  return driver().host_register(data, bytes,
                                CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP | flags);
}

inline void check_pinned(CUresult status, std::size_t bytes) {
  if (status != CUDA_SUCCESS) throw cuda_error(status, text("pinning %zu bytes", bytes));
}

/// Keeps memory of our own registered with CUDA while it lives.
class pinned_range {
 public:
  CUFERRY_COLD pinned_range(const context& user, void* data, std::size_t bytes) : data_(data) {
    const context_scope scope(user);
    owner_ = resource_owner_of(user);
    check_pinned(register_memory(data, bytes), bytes);
  }

  pinned_range(const pinned_range&) = delete;
  pinned_range& operator=(const pinned_range&) = delete;

  /// Unregistering waits for the device's enqueued work.
  CUFERRY_COLD ~pinned_range() {
    clean_up_in(owner_, [this] { driver().host_unregister(data_); });
  }

  /// False once its context has been reset or destroyed, which ends the registration.
  [[nodiscard]] bool alive() const { return owner_.alive(); }

 private:
  context owner_;
  void* data_;
};

/// Waits for all the work that has been enqueued in `user`, on any stream. It pins a page and
/// unpins it again, because the driver waits for that work before it unpins. Synchronising the
/// context would wait too, but would break other threads' graph captures.
inline void wait_for_device(const context& user) {
  const mapping page = map_unshared_pages(page_size());
  const pinned_range briefly(user, page.get(), page_size());
}

/// Memory that cuferry maps on the GPU's NUMA node, and then registers with CUDA.
///
/// That is many times faster than `cudaMallocHost`, which faults small pages in on one thread. The
/// memory also stays mapped if the context dies, so workers that are still copying don't crash.
class pinned_region {
 public:
  /// A forked child gets a copy of the `inherited` parts. If `inherited` is null, the region is not
  /// mapped in the child at all.
  CUFERRY_COLD pinned_region(const context& owner, std::size_t bytes,
                             const parts_in_use& inherited = nullptr)
      : pages_(map_unshared_pages(bytes)), size_(bytes) {
    const context_scope scope(owner);
    populate_on_numa_node(data(), bytes, pci_device_of(current_context_device()).numa_node());
    const std::uintptr_t start = address_of(data());
    if (inherited) for_child_.emplace(address_range{start, start + bytes}, inherited);
    pin_in(owner);
  }

  /// Registers the region in `owner`, unless it is still registered in a live context.
  CUFERRY_COLD void pin_in(const context& owner) {
    if (!is_pinned()) pinned_.emplace(owner, data(), size_);
  }

  [[nodiscard]] bool is_pinned() const { return pinned_ && pinned_->alive(); }

  [[nodiscard]] std::byte* data() const { return pages_.get(); }
  [[nodiscard]] std::size_t size() const { return size_; }

 private:
  mapping pages_;
  std::size_t size_;
  std::optional<fork_copy> for_child_;
  std::optional<pinned_range> pinned_;
};

/// The address at which the current device sees pinned memory. It can differ from the host's.
inline std::byte* device_alias(const void* pinned) {
  CUdeviceptr alias = 0;
  check(driver().host_device_pointer(&alias, const_cast<void*>(pinned), 0),
        "mapping pinned memory");
  return pointer_to(alias);
}

/// Whether the current device has an address for this pinned memory. It has none for memory that
/// was pinned only for another device.
inline bool is_mapped(const void* pinned) {
  CUdeviceptr alias = 0;
  return driver().host_device_pointer(&alias, const_cast<void*>(pinned), 0) == CUDA_SUCCESS;
}

CUFERRY_DETAIL_END
