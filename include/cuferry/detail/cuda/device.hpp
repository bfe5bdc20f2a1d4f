#pragma once

#include <cuferry/detail/cuda/context.hpp>
#include <cuferry/detail/machine/pci.hpp>

#include <array>
#include <bitset>
#include <cstddef>

CUFERRY_DETAIL_BEGIN

inline CUdevice current_context_device() {
  CUdevice device = 0;
  check(driver().context_device(&device), "finding a context's device");
  return device;
}

/// The devices whose memory a call touches.
class device_set {
 public:
  /// A negative number stands for host memory, and adds nothing.
  void add(int device) {
    if (device < 0) return;
    if (first_ < 0) first_ = device;
    members_.set(static_cast<std::size_t>(device));
  }

  void add(const device_set& others) {
    add(others.first_);
    members_ |= others.members_;
  }

  [[nodiscard]] bool contains(int device) const {
    return members_[static_cast<std::size_t>(device)];
  }

  /// The device that was added first. Negative if there is none.
  [[nodiscard]] int first() const { return first_; }

 private:
  int first_ = -1;
  std::bitset<256> members_;
};

/// Whether the runtime has started more than one device.
inline bool uses_several_devices() {
  int started = 0;
  for (int device = 0; device < driver().device_count; ++device) {
    started += context::is_started(device) ? 1 : 0;
  }
  return started > 1;
}

/// The context whose end destroys the events and memory that are made in `current`. A green
/// context leaves them all to its device's primary context.
inline context resource_owner_of(const context& current) {
  const CUdevice device = current_context_device();
  if (driver().stream_green_context == nullptr || !context::is_started(device)) return current;
  const context primary = context::of_device(device);
  // Only a stream can tell whether its context is green. Asking the legacy stream would ruin the
  // capture of any blocking stream. `stream_is_capturing` fails during such a capture, so it serves
  // as a guard.
  void* green = nullptr;
  CUstreamCaptureStatus ignored = CU_STREAM_CAPTURE_STATUS_NONE;
  if (primary.id != current.id &&
      driver().stream_is_capturing(CU_STREAM_LEGACY, &ignored) == CUDA_SUCCESS) {
    driver().stream_green_context(CU_STREAM_LEGACY, &green);
  }
  return green != nullptr ? primary : current;
}

inline pci_device pci_device_of(CUdevice device) {
  // If this call fails, the PCI address stays empty, and later look-ups in sysfs find nothing.
  std::array<char, 32> id{};
  driver().device_pci_id(id.data(), static_cast<int>(id.size()), device);
  return pci_device(id.data());
}

inline int attribute_of(CUdevice device, CUdevice_attribute attribute) {
  int value = 0;
  check(driver().device_attribute(&value, attribute, device), "querying a device");
  return value;
}

inline int copy_engines(CUdevice device) {
  return attribute_of(device, CU_DEVICE_ATTRIBUTE_ASYNC_ENGINE_COUNT);
}

/// Whether the driver's call for many copies exists, and is safe on this device. That call faults
/// on registered memory that the device sees at another address than the host does.
inline bool batches_copies(CUdevice device) {
  return driver().memcpy_batch_async != nullptr &&
         attribute_of(device, CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM) != 0;
}

/// Whether the GPU reaches ordinary memory as well as it does pinned memory.
inline bool shares_host_memory(CUdevice device) {
  return attribute_of(device, CU_DEVICE_ATTRIBUTE_INTEGRATED) != 0 ||
         attribute_of(device, CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES) !=
             0;
}

CUFERRY_DETAIL_END
