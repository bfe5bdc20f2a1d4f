#pragma once

#include <cuferry/config.hpp>
#include <cuferry/detail/os/process.hpp>
#include <cuferry/detail/pinned/region.hpp>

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
  explicit pinned_buffer(std::size_t bytes, int device = current_device) {
    if (bytes == 0) return;
    detail::with_errors_only("pinned_buffer", [&] {
      const auto owner = detail::context::of_device(device);
      region_ = {new detail::pinned_region(owner, bytes, detail::all_of_block), {}};
    });
  }

  [[nodiscard]] void* data() { return region_ ? region_->data() : nullptr; }
  [[nodiscard]] const void* data() const { return region_ ? region_->data() : nullptr; }
  [[nodiscard]] std::size_t size() const { return region_ ? region_->size() : 0; }

 private:
  detail::live_ptr<detail::pinned_region> region_;
};

CUFERRY_NAMESPACE_END
