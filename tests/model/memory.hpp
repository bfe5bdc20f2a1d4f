#pragma once

#include <cuda.h>

#include <cstddef>
#include <cstdint>
#include <map>

namespace model {

enum class kind { device, managed, pinned, registered };

struct allocation {
  kind type;
  int device;
  std::byte* start;
  std::size_t bytes;
  std::byte* backing;  ///< Where the bytes are. For device memory, `start` is unreadable.
  bool read_only = false;
};

/// The model's devices see registered memory at another address than the host does.
inline constexpr std::uintptr_t alias_bit = std::uintptr_t{1} << 60;

/// All the memory that CUDA knows of.
class address_space {
 public:
  void* allocate(kind type, int device, std::size_t bytes);
  CUresult add_registration(int device, void* start, std::size_t bytes, unsigned flags);
  CUresult remove(void* start);
  void remove_all_of(int device);

  [[nodiscard]] const allocation* find(const void* pointer) const;

  /// Where a range's bytes are. Null if it runs out of the allocation in which it starts.
  [[nodiscard]] std::byte* resolve(const void* pointer, std::size_t bytes) const;

  [[nodiscard]] std::size_t registered_bytes() const;

 private:
  std::map<const void*, allocation> by_start_;
};

}  // namespace model
