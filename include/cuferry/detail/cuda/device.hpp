#pragma once

#include <cuferry/detail/cuda/context.hpp>
#include <cuferry/detail/host/numa.hpp>

#include <array>

CUFERRY_NAMESPACE_BEGIN
namespace detail {

inline CUdevice current_context_device() {
  CUdevice device = 0;
  check(driver().context_device(&device), "finding a context's device");
  return device;
}

inline CUdevice device_of(const context& owner) {
  const context_scope scope(owner);
  return current_context_device();
}

inline int numa_node_near(CUdevice device) {
  std::array<char, 32> pci_id{};
  const CUresult status =
      driver().device_pci_id(pci_id.data(), static_cast<int>(pci_id.size()), device);
  return status == CUDA_SUCCESS ? numa_node_of(pci_id.data()) : -1;
}

/// Whether the GPU reaches ordinary memory as well as it does pinned memory.
inline bool shares_host_memory(CUdevice device) {
  for (const auto attribute : {CU_DEVICE_ATTRIBUTE_INTEGRATED,
                               CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES}) {
    int value = 0;
    check(driver().device_attribute(&value, attribute, device), "querying a device");
    if (value != 0) return true;
  }
  return false;
}

}  // namespace detail
CUFERRY_NAMESPACE_END
