#pragma once

#include <cuferry/core/arithmetic.hpp>
#include <cuferry/core/copy_terms.hpp>
#include <cuferry/detail/cuda/driver.hpp>

#include <algorithm>
#include <array>
#include <cstddef>

CUFERRY_NAMESPACE_BEGIN
namespace detail {

/// What CUDA knows about a range of memory.
struct memory_info {
  memory_kind kind = memory_kind::pageable;
  int device = -1;  ///< Set for device memory only.
  /// How much of the range lies in the allocation or registration where it starts. All of it, if it
  /// starts in none.
  std::size_t extent = 0;
  CUcontext owner = nullptr;  ///< Of device memory, unless it belongs to no one context.
};

/// Needs no current context. The answer is stale once the memory is freed, so it is never cached.
inline memory_info inspect(const void* pointer, std::size_t bytes) {
  unsigned type = 0;
  unsigned managed = 0;
  int device = -1;
  CUdeviceptr start = 0;
  std::size_t size = 0;
  CUcontext owner = nullptr;
  std::array attributes{CU_POINTER_ATTRIBUTE_MEMORY_TYPE,    CU_POINTER_ATTRIBUTE_IS_MANAGED,
                        CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
                        CU_POINTER_ATTRIBUTE_RANGE_SIZE,     CU_POINTER_ATTRIBUTE_CONTEXT};
  std::array<void*, attributes.size()> values{&type,  &managed, &device,
                                              &start, &size,    static_cast<void*>(&owner)};
  check(driver().pointer_attributes(attributes.size(), attributes.data(), values.data(),
                                    address_of(pointer)),
        "looking up a pointer");

  const std::size_t offset = address_of(pointer) - start;
  const std::size_t extent = offset < size ? std::min(bytes, size - offset) : bytes;
  if (managed != 0) return {memory_kind::managed, -1, extent};
  if (type == CU_MEMORYTYPE_DEVICE) return {memory_kind::device, device, extent, owner};
  const bool pinned = type == CU_MEMORYTYPE_HOST && extent == bytes;
  return {pinned ? memory_kind::pinned : memory_kind::pageable, -1, extent};
}

}  // namespace detail
CUFERRY_NAMESPACE_END
