#pragma once

#include <cuferry/config.hpp>
#include <cuferry/detail/front/handle.hpp>
#include <cuferry/status.hpp>

#include <cstddef>

CUFERRY_NAMESPACE_BEGIN

/// Pinned host memory, as from `cudaMallocHost` but several times sooner. Move-only.
///
/// It is page-aligned, lies on the NUMA node of `device`, and is pinned for every device. A forked
/// child gets a copy of it. Freeing it may wait for the device, as `cudaFreeHost` does.
class pinned_buffer {
 public:
  pinned_buffer() = default;

  /// @throws error if there is no device, or the memory can't be had or pinned.
  CUFERRY_PER_BINARY explicit pinned_buffer(std::size_t bytes, int device = current_device) {
    cuferry_pinned_buffer* made = nullptr;
    void* memory = nullptr;
    throw_on_error(cuferry_pinned_buffer_create(bytes, device, &made, &memory));
    memory_ = {made, cuferry_pinned_buffer_release, memory, bytes};
  }

  [[nodiscard]] void* data() { return memory_.data(); }
  [[nodiscard]] const void* data() const { return memory_.data(); }
  [[nodiscard]] std::size_t size() const { return memory_.size(); }

 private:
  detail::owned_memory<cuferry_pinned_buffer> memory_;
};

CUFERRY_NAMESPACE_END
