#pragma once

#include <cuferry/detail/common/arithmetic.hpp>
#include <cuferry/detail/common/copy_types.hpp>
#include <cuferry/detail/cuda/driver.hpp>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

CUFERRY_DETAIL_BEGIN

/// What CUDA knows about a range of memory.
struct memory_info {
  const void* data;
  std::size_t bytes;
  memory_kind kind;
  int device;  ///< Negative except for device memory.
  /// How many bytes of the range lie, with no hole, in the allocation or registration where the
  /// range starts. It equals `bytes` if the range starts in memory that CUDA doesn't know.
  std::size_t extent;
  /// The context that owns device memory. Null for other memory, and for device memory that belongs
  /// to no single context.
  CUcontext owner;

  [[nodiscard]] bool whole() const { return extent == bytes; }
  [[nodiscard]] address_range range() const { return {address_of(data), address_of(data) + bytes}; }
};

/// An allocation or registration. For memory that CUDA doesn't know, it is empty.
struct allocation {
  address_range range;
  memory_kind kind = memory_kind::pageable;
  int device = -1;
  CUcontext owner = nullptr;

  /// Describes a range that starts in this allocation. A range that runs out of pinned memory
  /// counts as pageable.
  [[nodiscard]] memory_info describe(const void* data, std::size_t bytes) const {
    const std::uintptr_t start = address_of(data);
    const std::size_t extent = range.contains(start) ? std::min(bytes, range.end - start) : bytes;
    const bool partly_pinned = kind == memory_kind::pinned && extent != bytes;
    return {data, bytes, partly_pinned ? memory_kind::pageable : kind, device, extent, owner};
  }
};

/// Asks the driver for several attributes of a pointer. Those that it doesn't know stay zero.
template <std::size_t Count>
void query_pointer(const void* pointer, std::array<CUpointer_attribute, Count> attributes,
                   std::array<void*, Count> values) {
  check(driver().pointer_attributes(Count, attributes.data(), values.data(), address_of(pointer)),
        "looking up a pointer");
}

/// Whether an attribute whose value is a pointer or a handle is not null.
inline bool has_attribute(const void* pointer, CUpointer_attribute attribute) {
  void* value = nullptr;
  query_pointer<1>(pointer, {attribute}, {static_cast<void*>(&value)});
  return value != nullptr;
}

/// Looks up the allocation that holds `pointer`, which needs no current context. The answer is
/// stale once the memory is freed, so it must not be kept from one call of cuferry to the next.
inline allocation allocation_at(const void* pointer) {
  unsigned type = 0;
  unsigned managed = 0;
  int device = -1;
  CUdeviceptr start = 0;
  std::size_t size = 0;
  CUcontext owner = nullptr;
  query_pointer<6>(pointer,
                   {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
                    CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
                    CU_POINTER_ATTRIBUTE_RANGE_SIZE, CU_POINTER_ATTRIBUTE_CONTEXT},
                   {&type, &managed, &device, &start, &size, static_cast<void*>(&owner)});
  const address_range range{start, start + size};
  if (managed != 0) return {range, memory_kind::managed};
  if (type == CU_MEMORYTYPE_DEVICE) return {range, memory_kind::device, device, owner};
  if (type != CU_MEMORYTYPE_HOST) {
    // An address with a range but no type is reserved, but not mapped. The driver's copy would take
    // it for host memory, and crash.
    if (size != 0)
      throw cuda_error(CUDA_ERROR_INVALID_VALUE, text("%p is reserved, but not mapped", pointer));
    return {};
  }
  // The virtual memory API can put memory on the host that only devices may touch.
  if (owner == nullptr && !has_attribute(pointer, CU_POINTER_ATTRIBUTE_HOST_POINTER)) {
    return {range, memory_kind::device, device};
  }
  return {range, memory_kind::pinned};
}

/// Reads one attribute, or returns zero if the driver doesn't tell. This is for the attributes that
/// `cuPointerGetAttributes` doesn't promise to know, where one refusal would fail the whole query.
template <class Value>
Value optional_attribute(const void* pointer, CUpointer_attribute attribute) {
  Value value{};
  const CUresult status = driver().pointer_attribute(&value, attribute, address_of(pointer));
  return status == CUDA_SUCCESS ? value : Value{};
}

/// The mapping that holds `pointer`, or an empty range if the driver doesn't tell. A reservation of
/// the virtual memory API can hold several mappings, even of different devices' memory.
inline address_range backing_at(const void* pointer) {
  const auto start =
      optional_attribute<CUdeviceptr>(pointer, CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR);
  const auto size = optional_attribute<std::size_t>(pointer, CU_POINTER_ATTRIBUTE_MAPPING_SIZE);
  return start != 0 ? address_range{start, start + size} : address_range{};
}

/// What the current device must be allowed to do with memory.
enum class access_right : unsigned {
  none = CU_POINTER_ATTRIBUTE_ACCESS_FLAG_NONE,
  read = CU_POINTER_ATTRIBUTE_ACCESS_FLAG_READ,
  write = CU_POINTER_ATTRIBUTE_ACCESS_FLAG_READWRITE,
};

/// The first address, from the start of `range` on, that is not mapped with the `needed` right. The
/// search stops with the mapping in which the range ends, so the result can lie past that end. DMA
/// refuses holes and read-only memory, but a kernel would fault on them and end the context.
inline std::uintptr_t accessible_until(address_range range, access_right needed) {
  const auto right = static_cast<unsigned>(needed);
  while (range.start < range.end) {
    const void* const next = pointer_to(range.start);
    const address_range backing = backing_at(next);
    if (!backing.contains(range.start)) break;
    if (needed != access_right::none &&
        (optional_attribute<unsigned>(next, CU_POINTER_ATTRIBUTE_ACCESS_FLAGS) & right) != right) {
      break;
    }
    range.start = backing.end;
  }
  return range.start;
}

/// Describes a range that starts in `home`.
inline memory_info inspect_in(const allocation& home, const void* pointer, std::size_t bytes) {
  memory_info found = home.describe(pointer, bytes);
  if (found.kind == memory_kind::device && found.owner == nullptr) {
    // A reservation can have unmapped holes. The extent ends at the first of them, so that no chunk
    // of a copy starts inside one.
    const std::uintptr_t start = address_of(pointer);
    const std::uintptr_t end = accessible_until({start, start + found.extent}, access_right::none);
    if (end > start) found.extent = std::min(found.extent, end - start);
  }
  return found;
}

inline memory_info inspect(const void* pointer, std::size_t bytes) {
  return inspect_in(allocation_at(pointer), pointer, bytes);
}

inline bool is_accessible(const memory_info& side, access_right needed) {
  const std::uintptr_t end = address_of(side.data) + side.bytes;
  return accessible_until({address_of(side.data), end}, needed) >= end;
}

/// Whether the memory comes from the virtual memory API, where one buffer can span adjacent
/// reservations.
inline bool is_virtual(const memory_info& side) {
  return side.kind == memory_kind::device && side.owner == nullptr &&
         !has_attribute(side.data, CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE);
}

/// Whether a range that CUDA knows runs past its allocation. The driver would refuse a copy of the
/// whole range, but parts of it could run on unnoticed into a neighbour.
inline bool overruns_allocation(const memory_info& side) {
  return !side.whole() && side.kind != memory_kind::pageable &&
         !(is_virtual(side) && is_accessible(side, access_right::none));
}

[[noreturn]] inline void reject_overrun(const char* call, const std::string& name,
                                        const memory_info& side) {
  reject(call, text("the %s has %zu bytes, but its allocation ends after %zu", name.c_str(),
                    side.bytes, side.extent));
}

CUFERRY_DETAIL_END
