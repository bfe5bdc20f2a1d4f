#pragma once

#include <cuferry/detail/common/macros.hpp>

#include <cstddef>
#include <cstdint>

CUFERRY_DETAIL_BEGIN

inline constexpr std::size_t kib = 1024;
inline constexpr std::size_t mib = 1024 * kib;
inline constexpr std::size_t cache_line = 64;

constexpr std::size_t round_down(std::size_t value, std::size_t step) {
  return value - value % step;
}

constexpr std::size_t round_up(std::size_t value, std::size_t step) {
  return round_down(value + step - 1, step);
}

/// The largest power of two that is at most `value`, and at least one.
constexpr std::size_t floor_power_of_two(std::size_t value) {
  std::size_t power = 1;
  while (power <= value / 2) power *= 2;
  return power;
}

/// Adds `count * size` to `total`, and tells whether that can still be addressed.
inline bool add_within_reach(std::size_t& total, std::size_t count, std::size_t size) {
  std::size_t product = 0;
  return !__builtin_mul_overflow(count, size, &product) &&
         !__builtin_add_overflow(total, product, &total) && total <= PTRDIFF_MAX;
}

inline CUFERRY_HOST_DEVICE std::uintptr_t address_of(const void* pointer) {
  return reinterpret_cast<std::uintptr_t>(pointer);
}

inline CUFERRY_HOST_DEVICE std::byte* pointer_to(std::uintptr_t address) {
  return reinterpret_cast<std::byte*>(address);  // NOLINT(performance-no-int-to-ptr)
}

struct address_range {
  std::uintptr_t start = 0;
  std::uintptr_t end = 0;

  [[nodiscard]] bool contains(std::uintptr_t address) const {
    return address - start < end - start;
  }

  [[nodiscard]] bool overlaps(const address_range& other) const {
    return start < other.end && other.start < end;
  }
};

CUFERRY_DETAIL_END
