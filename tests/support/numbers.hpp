#pragma once

// Numbers that are hard to convert, and what they should become, worked out by arithmetic on
// `long double` instead of on bits.

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <vector>

namespace support {

struct number_type {
  std::size_t size;
  bool is_signed;
  int fraction_bits;  ///< Zero for an integer.
};

template <class T>
inline constexpr number_type type_of{sizeof(T), std::is_signed_v<T>, 0};
template <>
inline constexpr number_type type_of<double>{8, true, 52};
template <>
inline constexpr number_type type_of<float>{4, true, 23};
template <>
inline constexpr number_type type_of<__half>{2, true, 10};
template <>
inline constexpr number_type type_of<__nv_bfloat16>{2, true, 7};

/// Calls `visit(To{}, From{})` for all 144 pairs of element types.
template <class Visit>
void for_each_type_pair(const Visit& visit) {
  const auto each_type = [](const auto& take) {
    take(double{}), take(float{}), take(__half{}), take(__nv_bfloat16{});
    take(std::int8_t{}), take(std::int16_t{}), take(std::int32_t{}), take(std::int64_t{});
    take(std::uint8_t{}), take(std::uint16_t{}), take(std::uint32_t{}), take(std::uint64_t{});
  };
  each_type([&](auto to) { each_type([&](auto from) { visit(to, from); }); });
}

/// Every value of a type of up to 16 bits. Of a wider one: ties and their neighbours at every
/// exponent and for every other type, limits, NaNs and random bits.
const std::vector<std::byte>& hard_numbers(const number_type& type);

/// The index of the first element of `after` that is not its element of `before` converted, or -1.
std::ptrdiff_t first_misconverted(const number_type& to, const std::byte* after,
                                  const number_type& from, const std::byte* before,
                                  std::size_t count);

}  // namespace support
