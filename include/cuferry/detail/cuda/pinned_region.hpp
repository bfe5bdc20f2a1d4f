#pragma once

#include <cuferry/detail/cuda/context.hpp>
#include <cuferry/detail/cuda/device.hpp>
#include <cuferry/detail/host/numa.hpp>
#include <cuferry/detail/host/pages.hpp>

#include <cstddef>

CUFERRY_NAMESPACE_BEGIN
namespace detail {

/// Pins it for every device.
[[nodiscard]] inline CUresult register_memory(void* data, std::size_t bytes, unsigned flags = 0) {
  return driver().host_register(data, bytes,
                                CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP | flags);
}

inline void check_pinned(CUresult status, std::size_t bytes) {
  if (status != CUDA_SUCCESS) throw cuda_error(status, text("pinning %zu bytes", bytes));
}

/// A mapping of our own near a GPU, registered with CUDA.
///
/// That is many times faster than `cudaMallocHost`, which faults small pages in on one thread, and
/// the memory stays mapped under our workers when the context dies.
class pinned_region {
 public:
  CUFERRY_COLD pinned_region(const context& owner, std::size_t bytes)
      : pages_(map_unshared_pages(bytes)), size_(bytes) {
    const context_scope scope(owner);
    populate_on_numa_node(data(), bytes, pci_device_of(current_context_device()).numa_node());
    pin_in(owner);
  }

  pinned_region(const pinned_region&) = delete;
  pinned_region& operator=(const pinned_region&) = delete;

  /// Unregistering waits for the device's enqueued work.
  CUFERRY_COLD ~pinned_region() {
    clean_up_in(owner_, [this] { driver().host_unregister(data()); });
  }

  /// Does nothing unless its context has been reset.
  CUFERRY_COLD void pin_in(const context& owner) {
    if (owner_.alive()) return;
    const context_scope scope(owner);
    check_pinned(register_memory(data(), size_), size_);
    owner_ = owner;
  }

  [[nodiscard]] std::byte* data() const { return pages_.get(); }
  [[nodiscard]] std::size_t size() const { return size_; }

 private:
  context owner_;
  mapping pages_;
  std::size_t size_;
};

/// The address at which the current device sees pinned memory. It can differ from the host's.
inline std::byte* device_alias(const void* pinned) {
  CUdeviceptr alias = 0;
  check(driver().host_device_pointer(&alias, const_cast<void*>(pinned), 0),
        "mapping pinned memory");
  return pointer_to(alias);
}

/// Whether it has one. Memory that was pinned for another device only doesn't.
inline bool is_mapped(const void* pinned) {
  CUdeviceptr alias = 0;
  return driver().host_device_pointer(&alias, const_cast<void*>(pinned), 0) == CUDA_SUCCESS;
}

}  // namespace detail
CUFERRY_NAMESPACE_END
