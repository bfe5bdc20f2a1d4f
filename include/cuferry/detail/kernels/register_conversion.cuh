#pragma once

#include <cuferry/detail/cpu/convert.hpp>
#include <cuferry/detail/kernels/conversion_table.hpp>
#include <cuferry/detail/kernels/convert.cuh>

#include <atomic>
#include <cstdint>

CUFERRY_DETAIL_BEGIN

/// Makes a pair of types known to `cuferry_convert`.
template <class To, class From>
void register_conversion() {
  if constexpr (number_type_of<To>() != number_type_of<From>()) {
    static constexpr conversion types{sizeof(bits_t<To>), sizeof(bits_t<From>),
                                      convert_on_host<To, From>, launch_conversion<To, From>};
    registered_conversion(number_type_of<To>(), number_type_of<From>())
        .store(&types, std::memory_order_release);
  }
}

template <class... Types>
struct type_list {};

using number_types =
    type_list<std::int8_t, std::uint8_t, std::int16_t, std::uint16_t, std::int32_t, std::uint32_t,
              std::int64_t, std::uint64_t, __half, __nv_bfloat16, float, double>;

template <class To, class... From>
void register_conversions_to() {
  (register_conversion<To, From>(), ...);
}

template <class... Types>
void register_conversions_among(type_list<Types...>) {
  (register_conversions_to<Types, Types...>(), ...);
}

CUFERRY_DETAIL_END
