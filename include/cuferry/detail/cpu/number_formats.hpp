#pragma once

// Conversions between number formats, for the host and the device alike.
//
// They work on bits, and use floating-point instructions only where those are exact. So no rounding
// mode, flush-to-zero setting or fast-math flag changes a result.

#include <cuferry/detail/common/macros.hpp>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

struct __half;         // NOLINT: CUDA's name
struct __nv_bfloat16;  // NOLINT: CUDA's name

CUFERRY_DETAIL_BEGIN

template <class Bits, unsigned Exponent, unsigned Fraction>
struct float_format {
  using bits = Bits;
  static constexpr unsigned fraction = Fraction;
  static constexpr unsigned sign_position = Exponent + Fraction;
  static constexpr unsigned bias = (1U << (Exponent - 1)) - 1;
  static constexpr std::uint64_t one = std::uint64_t{1} << Fraction;  ///< The implicit bit.
  static constexpr std::uint64_t infinity = ((std::uint64_t{1} << Exponent) - 1) << Fraction;
  static constexpr std::uint64_t magnitude = infinity | (one - 1);
};

/// `bits` is the integer type that holds the bits of a `T`. For an integer, that is `T` itself.
template <class T>
struct format {
  using bits = T;
};
template <>
struct format<double> : float_format<std::uint64_t, 11, 52> {};
template <>
struct format<float> : float_format<std::uint32_t, 8, 23> {};
template <>
struct format<__half> : float_format<std::uint16_t, 5, 10> {};
template <>
struct format<__nv_bfloat16> : float_format<std::uint16_t, 8, 7> {};

template <class T>
using bits_t = typename format<T>::bits;

template <class T>
inline constexpr bool is_float = !std::is_same_v<bits_t<T>, T>;

template <class T>
inline constexpr bool is_number =
    is_float<T> || (std::is_integral_v<T> && !std::is_same_v<T, bool> && sizeof(bits_t<T>) <= 8);

/// An unsigned type that is wide enough for both, and not promoted.
template <class One, class Other>
using work_t = std::conditional_t<sizeof(bits_t<One>) == 8 || sizeof(bits_t<Other>) == 8,
                                  std::uint64_t, std::uint32_t>;

template <class Integer>
inline constexpr unsigned digits = 8 * sizeof(Integer) - (std::is_signed_v<Integer> ? 1 : 0);

template <class Integer>
inline constexpr std::uint64_t highest = UINT64_MAX >> (64 - digits<Integer>);

template <class T>
CUFERRY_HOST_DEVICE T lesser(T one, T other) {
  return other < one ? other : one;
}

template <class Float>
CUFERRY_HOST_DEVICE bits_t<Float> bits_of(Float value) {
  bits_t<Float> bits = 0;
  std::memcpy(&bits, &value, sizeof bits);
  return bits;
}

/// `value >> places`, rounded to nearest even. `places` is at least one, and the top bit is clear.
template <class Word>
CUFERRY_HOST_DEVICE Word shift_rounding(Word value, Word places) {
  return (value + (Word{1} << (places - 1)) - 1 + (value >> places & 1)) >> places;
}

/// Converts to a floating-point format with no more bits in its exponent or its fraction. A NaN
/// stays a NaN, and keeps its top bits.
template <class To, class From>
CUFERRY_HOST_DEVICE bits_t<To> narrow_float(bits_t<From> bits) {
  using to = format<To>;
  using from = format<From>;
  using word = bits_t<From>;
  constexpr word dropped = from::fraction - to::fraction;
  constexpr word rebias = from::bias - to::bias;
  const word magnitude = bits & word{from::magnitude};
  const word fraction = bits & word{from::one - 1};

  word rounded = 0;
  if constexpr (rebias == 0) {
    rounded = shift_rounding(magnitude, dropped);
  } else {
    const word exponent = magnitude >> from::fraction;
    const bool subnormal = exponent <= rebias;
    const word places = lesser<word>(dropped + rebias + 1 - exponent, from::fraction + 2);
    rounded = shift_rounding<word>(
        subnormal ? fraction | word{from::one} : magnitude - (rebias << from::fraction),
        subnormal ? places : dropped);
  }
  const word nan = word{to::infinity | to::one / 2} | fraction >> dropped;
  const word result = magnitude > word{from::infinity} ? nan : lesser<word>(rounded, to::infinity);
  return static_cast<bits_t<To>>(result | bits >> from::sign_position << to::sign_position);
}

/// Converts to `float` or `double`, from a format with no more bits in its exponent or its
/// fraction.
template <class To, class From>
CUFERRY_HOST_DEVICE bits_t<To> widen_float(bits_t<From> narrow) {
  using to = format<To>;
  using from = format<From>;
  using word = bits_t<To>;
  constexpr word gained = to::fraction - from::fraction;
  constexpr word rebias = to::bias - from::bias;
  const word bits = narrow;
  if constexpr (rebias == 0) {
    return bits << gained;
  } else {
    const word magnitude = bits & word{from::magnitude};
    const word sign = bits >> from::sign_position << to::sign_position;
    const word shifted = magnitude << gained;
    if (magnitude >= word{from::infinity}) {
      return sign | word{to::infinity} | shifted |
             (magnitude > from::infinity ? word{to::one / 2} : 0);
    }
    if (magnitude >= word{from::one}) return sign | (shifted + (rebias << to::fraction));
    if (magnitude == 0) return sign;
    // A subnormal number is its fraction, as an integer, times a power of two.
    return sign | (bits_of(static_cast<To>(static_cast<std::int32_t>(magnitude))) -
                   (word{from::bias - 1 + from::fraction} << to::fraction));
  }
}

/// Converts a `float` or a `double` to an integer. A NaN becomes zero.
template <class To, class From>
CUFERRY_HOST_DEVICE To float_to_integer(bits_t<From> bits) {
  using from = format<From>;
  using word = work_t<To, From>;
  constexpr word whole =
      from::bias + from::fraction;  // The exponent from which there's no fraction.
  const word magnitude = bits & word{from::magnitude};
  const word exponent = magnitude >> from::fraction;
  const word significand = (magnitude & word{from::one - 1}) | word{from::one};
  const bool negative = bits >> from::sign_position != 0;

  const word places = lesser<word>(whole - lesser<word>(exponent, whole - 1), from::fraction + 2);
  word rounded = shift_rounding(significand, places);  // NOLINT(misc-const-correctness)
  if constexpr (digits<To> > from::fraction) {
    const word gained = (exponent - whole) % (8 * sizeof(word));
    rounded = exponent >= whole ? significand << gained : rounded;
  }
  constexpr word most = highest<To>;
  constexpr word most_negative = std::is_signed_v<To> ? most + 1 : 0;
  const word limit = negative ? most_negative : most;
  const word size = exponent >= from::bias + digits<To> ? limit : lesser(rounded, limit);
  if (magnitude > word{from::infinity}) return 0;
  return static_cast<To>(negative ? 0 - size : size);
}

template <class Integer>
CUFERRY_HOST_DEVICE bool is_negative([[maybe_unused]] Integer value) {
  if constexpr (std::is_signed_v<Integer>) {
    return value < 0;
  } else {
    return false;
  }
}

/// A 64-bit integer as a double. If that is only a step to a narrower format, it is rounded to odd,
/// so that the second rounding gives what a single one would.
template <bool IsLastStep, class From>
CUFERRY_HOST_DEVICE std::uint64_t long_to_double(From value) {
  using to = format<double>;
  const bool negative = is_negative(value);
  const auto bits = static_cast<std::uint64_t>(value);
  const std::uint64_t magnitude = negative ? 0 - bits : bits;
  const auto excess = static_cast<std::int32_t>(magnitude >> (to::fraction + 1));
  // The number of bits in `excess`.
  const std::uint64_t places =
      (bits_of(static_cast<double>(2 * excess + 1)) >> to::fraction) - to::bias;
  std::uint64_t kept = magnitude >> places;
  const std::uint64_t lost = magnitude - (kept << places);
  if constexpr (IsLastStep) {
    kept += 2 * lost + (kept & 1) > std::uint64_t{1} << places ? 1 : 0;
  } else {
    kept |= lost != 0 ? 1 : 0;
  }
  const auto exact = static_cast<double>(static_cast<std::int64_t>(kept));
  return (bits_of(exact) + (places << to::fraction)) | std::uint64_t{negative} << to::sign_position;
}

template <class To, class From>
CUFERRY_HOST_DEVICE To clamp_integer(From value) {
  if constexpr (digits<From> > digits<To>) {
    constexpr auto most = static_cast<From>(highest<To>);
    value = lesser(value, most);
    if constexpr (std::is_signed_v<From> && std::is_signed_v<To>) {
      value = value < -most - 1 ? static_cast<From>(-most - 1) : value;
    }
  }
  return static_cast<To>(std::is_unsigned_v<To> && is_negative(value) ? 0 : value);
}

/// Rounds to nearest even. What is too large becomes infinity, or an integer's nearest limit.
template <class To, class From>
CUFERRY_HOST_DEVICE bits_t<To> convert_bits(bits_t<From> bits) {
  constexpr std::size_t from_size = sizeof(bits_t<From>);
  if constexpr (std::is_same_v<To, From>) {
    return bits;
  } else if constexpr (!is_float<From> && !is_float<To>) {
    return clamp_integer<To>(bits);
  } else if constexpr (!is_float<From> && from_size <= 2) {
    return convert_bits<To, float>(bits_of(static_cast<float>(static_cast<std::int32_t>(bits))));
  } else if constexpr (!is_float<From> && from_size == 4) {
    // The mask clears the sign, because some instruction sequences turn an unsigned zero into minus
    // zero when rounding downward.
    const std::uint64_t mask = std::is_signed_v<From> ? UINT64_MAX : format<double>::magnitude;
    return convert_bits<To, double>(bits_of(static_cast<double>(bits)) & mask);
  } else if constexpr (!is_float<From>) {
    return convert_bits<To, double>(long_to_double<std::is_same_v<To, double>>(bits));
  } else if constexpr (from_size == 2) {
    return convert_bits<To, float>(widen_float<float, From>(bits));
  } else if constexpr (!is_float<To>) {
    return float_to_integer<To, From>(bits);
  } else if constexpr (sizeof(bits_t<To>) > from_size) {
    return widen_float<To, From>(bits);
  } else {
    return narrow_float<To, From>(bits);
  }
}

/// Converts one element of an array, at any alignment.
template <class To, class From>
CUFERRY_HOST_DEVICE void convert_element(std::byte* dst, const std::byte* src, std::size_t index) {
  bits_t<From> before{};
  std::memcpy(&before, src + index * sizeof before, sizeof before);
  const bits_t<To> after = convert_bits<To, From>(before);
  std::memcpy(dst + index * sizeof after, &after, sizeof after);
}

CUFERRY_DETAIL_END
