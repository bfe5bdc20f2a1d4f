#pragma once

#include <cuferry/types.h>
#include <cuferry/detail/cpu/number_formats.hpp>
#include <cuferry/detail/kernels/convert_logic.hpp>
#include <cuferry/detail/kernels/table.hpp>

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <type_traits>

CUFERRY_DETAIL_BEGIN

/// The code that converts from one element type to another, on the host and on the device.
struct conversion {
  std::size_t dst_size;
  std::size_t src_size;
  void (*on_host)(std::byte* dst, const std::byte* src, std::size_t count);
  launcher<kernel_conversion> on_device;
};

/// The sizes of the number types, in the order of the C API's constants from `CUFERRY_INT8` on.
inline constexpr std::array<std::size_t, 12> number_sizes{1, 1, 2, 2, 4, 4, 8, 8, 2, 2, 4, 8};

/// The constant of the C API for a number type.
template <class T>
constexpr int number_type_of() {
  if (std::is_same_v<T, __half>) return CUFERRY_FLOAT16;
  if (std::is_same_v<T, __nv_bfloat16>) return CUFERRY_BFLOAT16;
  if (is_float<T>) return std::is_same_v<T, float> ? CUFERRY_FLOAT32 : CUFERRY_FLOAT64;
  return CUFERRY_INT8 + 2 * __builtin_ctz(sizeof(bits_t<T>)) + (std::is_signed_v<T> ? 0 : 1);
}

/// This binary's code for a pair of types. Only nvcc can build that code, and building all pairs
/// takes long. So an entry is null until a call of `convert`, or <cuferry/src.cuh>, has registered
/// its pair.
inline std::atomic<const conversion*>& registered_conversion(int dst_type, int src_type) {
  constexpr std::size_t types = number_sizes.size();
  static std::array<std::array<std::atomic<const conversion*>, types>, types> table{};
  return table[static_cast<std::size_t>(dst_type)][static_cast<std::size_t>(src_type)];
}

CUFERRY_DETAIL_END
