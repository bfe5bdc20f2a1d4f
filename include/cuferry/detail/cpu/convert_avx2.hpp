#pragma once

// Conversions of eight elements at a time, by way of float or double. In the CPU's default mode
// they give the bits that `convert_bits` does.

#include <cuferry/detail/cpu/number_formats.hpp>

#ifdef __x86_64__

#include <immintrin.h>

#include <cstddef>
#include <cstdint>
#include <limits>
#include <type_traits>

// Every CPU with AVX2 has F16C.
#define CUFERRY_AVX2 __attribute__((target("avx2,f16c")))

// NOLINTBEGIN(portability-simd-intrinsics)
CUFERRY_DETAIL_BEGIN
namespace avx2 {

struct doubles {
  __m256d low;
  __m256d high;
};

/// Whether this file handles a pair of types. AVX2 can't convert 64-bit integers, and conversions
/// between integers need no floating point.
template <class To, class From>
inline constexpr bool converts = (is_float<To> && (is_float<From> || sizeof(bits_t<From>) < 8)) ||
                                 (is_float<From> && sizeof(bits_t<To>) < 8);

/// Whether a float holds every `T`.
template <class T>
inline constexpr bool fits_float = std::is_same_v<T, float> || sizeof(bits_t<T>) <= 2;

/// Loads eight elements of up to 32 bits, one into each vector lane.
template <class Bits>
CUFERRY_AVX2 __m256i load_lanes(const std::byte* src) {
  const auto* const half = reinterpret_cast<const __m128i_u*>(src);
  constexpr bool is_signed = std::is_signed_v<Bits>;
  if constexpr (sizeof(Bits) == 1) {
    const __m128i bytes = _mm_loadl_epi64(half);
    return is_signed ? _mm256_cvtepi8_epi32(bytes) : _mm256_cvtepu8_epi32(bytes);
  } else if constexpr (sizeof(Bits) == 2) {
    const __m128i words = _mm_loadu_si128(half);
    return is_signed ? _mm256_cvtepi16_epi32(words) : _mm256_cvtepu16_epi32(words);
  } else {
    return _mm256_loadu_si256(reinterpret_cast<const __m256i_u*>(src));
  }
}

/// Stores eight vector lanes as elements of `Bits`. Their values must fit.
template <class Bits>
CUFERRY_AVX2 void store_lanes(std::byte* dst, __m256i lanes) {
  constexpr bool is_signed = std::is_signed_v<Bits>;
  if constexpr (sizeof(Bits) == 4) {
    _mm256_storeu_si256(reinterpret_cast<__m256i_u*>(dst), lanes);
  } else {
    const __m128i low = _mm256_castsi256_si128(lanes);
    const __m128i high = _mm256_extracti128_si256(lanes, 1);
    const __m128i words = is_signed ? _mm_packs_epi32(low, high) : _mm_packus_epi32(low, high);
    if constexpr (sizeof(Bits) == 2) {
      _mm_storeu_si128(reinterpret_cast<__m128i_u*>(dst), words);
    } else {
      _mm_storel_epi64(reinterpret_cast<__m128i_u*>(dst),
                       is_signed ? _mm_packs_epi16(words, words) : _mm_packus_epi16(words, words));
    }
  }
}

template <class From>
CUFERRY_AVX2 __m256 load_floats(const std::byte* src) {
  if constexpr (std::is_same_v<From, __half>) {
    return _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i_u*>(src)));
  } else if constexpr (is_float<From>) {
    constexpr int gained = format<float>::fraction - format<From>::fraction;
    return _mm256_castsi256_ps(_mm256_slli_epi32(load_lanes<bits_t<From>>(src), gained));
  } else {
    return _mm256_cvtepi32_ps(load_lanes<From>(src));
  }
}

/// An unsigned 32-bit integer is converted as the signed one that is this much less.
inline constexpr double unsigned_offset = 0x1p31;

template <class From>
CUFERRY_AVX2 doubles load_doubles(const std::byte* src) {
  if constexpr (fits_float<From>) {
    const __m256 floats = load_floats<From>(src);
    return {_mm256_cvtps_pd(_mm256_castps256_ps128(floats)),
            _mm256_cvtps_pd(_mm256_extractf128_ps(floats, 1))};
  } else if constexpr (is_float<From>) {
    const auto* const values = reinterpret_cast<const double*>(src);
    return {_mm256_loadu_pd(values), _mm256_loadu_pd(values + 4)};
  } else {
    const __m256i lanes = _mm256_xor_si256(
        load_lanes<From>(src), _mm256_set1_epi32(std::is_signed_v<From> ? 0 : INT32_MIN));
    const __m256d offset = _mm256_set1_pd(std::is_signed_v<From> ? 0 : unsigned_offset);
    return {_mm256_add_pd(_mm256_cvtepi32_pd(_mm256_castsi256_si128(lanes)), offset),
            _mm256_add_pd(_mm256_cvtepi32_pd(_mm256_extracti128_si256(lanes, 1)), offset)};
  }
}

template <class To>
CUFERRY_AVX2 void store_floats(std::byte* dst, __m256 floats) {
  const __m256i bits = _mm256_castps_si256(floats);
  const __m256i nan = _mm256_cmpgt_epi32(_mm256_and_si256(bits, _mm256_set1_epi32(INT32_MAX)),
                                         _mm256_set1_epi32(format<float>::infinity));
  if constexpr (std::is_same_v<To, float>) {
    store_lanes<std::uint32_t>(dst, bits);
  } else if constexpr (std::is_same_v<To, __half>) {
    _mm_storeu_si128(reinterpret_cast<__m128i_u*>(dst),
                     _mm256_cvtps_ph(floats, _MM_FROUND_TO_NEAREST_INT));
  } else if constexpr (std::is_same_v<To, __nv_bfloat16>) {
    const __m256i top = _mm256_srli_epi32(bits, 16);
    const __m256i bias =
        _mm256_add_epi32(_mm256_and_si256(top, _mm256_set1_epi32(1)), _mm256_set1_epi32(0x7fff));
    const __m256i rounded = _mm256_srli_epi32(_mm256_add_epi32(bits, bias), 16);
    const __m256i quiet = _mm256_or_si256(top, _mm256_set1_epi32(format<To>::one / 2));
    store_lanes<std::uint16_t>(dst, _mm256_blendv_epi8(rounded, quiet, nan));
  } else {
    using limits = std::numeric_limits<To>;
    const __m256 numbers = _mm256_castsi256_ps(_mm256_andnot_si256(nan, bits));
    const __m256 clamped = _mm256_min_ps(_mm256_max_ps(numbers, _mm256_set1_ps(limits::min())),
                                         _mm256_set1_ps(limits::max()));
    store_lanes<To>(dst, _mm256_cvtps_epi32(clamped));
  }
}

/// Rounds to odd at 13 bits, which a float holds exactly. Rounding that to 11 bits or fewer gives
/// what rounding the double would.
CUFERRY_AVX2 inline __m128 round_to_odd(__m256d values) {
  const __m256i lost = _mm256_set1_epi64x((1LL << 40) - 1);
  const __m256i bits = _mm256_castpd_si256(values);
  const __m256i sticky = _mm256_add_epi64(_mm256_and_si256(bits, lost), lost);
  return _mm256_cvtpd_ps(
      _mm256_castsi256_pd(_mm256_andnot_si256(lost, _mm256_or_si256(bits, sticky))));
}

template <class To>
CUFERRY_AVX2 __m128i round_to_integers(__m256d values) {
  using limits = std::numeric_limits<To>;
  const __m256i bits = _mm256_castpd_si256(values);
  const __m256i nan = _mm256_cmpgt_epi64(_mm256_and_si256(bits, _mm256_set1_epi64x(INT64_MAX)),
                                         _mm256_set1_epi64x(format<double>::infinity));
  const __m256d numbers = _mm256_castsi256_pd(_mm256_andnot_si256(nan, bits));
  const __m256d clamped = _mm256_min_pd(_mm256_max_pd(numbers, _mm256_set1_pd(limits::min())),
                                        _mm256_set1_pd(limits::max()));
  if constexpr (digits<To> < 32) {
    return _mm256_cvtpd_epi32(clamped);
  } else {
    const __m256d whole = _mm256_round_pd(clamped, _MM_FROUND_TO_NEAREST_INT);
    return _mm_xor_si128(_mm256_cvtpd_epi32(_mm256_sub_pd(whole, _mm256_set1_pd(unsigned_offset))),
                         _mm_set1_epi32(INT32_MIN));
  }
}

template <class To>
CUFERRY_AVX2 void store_doubles(std::byte* dst, const doubles& values) {
  if constexpr (std::is_same_v<To, double>) {
    _mm256_storeu_pd(reinterpret_cast<double*>(dst), values.low);
    _mm256_storeu_pd(reinterpret_cast<double*>(dst) + 4, values.high);
  } else if constexpr (std::is_same_v<To, float>) {
    store_floats<To>(dst,
                     _mm256_set_m128(_mm256_cvtpd_ps(values.high), _mm256_cvtpd_ps(values.low)));
  } else if constexpr (is_float<To>) {
    store_floats<To>(dst, _mm256_set_m128(round_to_odd(values.high), round_to_odd(values.low)));
  } else {
    store_lanes<To>(dst, _mm256_set_m128i(round_to_integers<To>(values.high),
                                          round_to_integers<To>(values.low)));
  }
}

template <class To, class From>
CUFERRY_AVX2 void convert_eight(std::byte* dst, const std::byte* src) {
  if constexpr (fits_float<From> && fits_float<To>) {
    store_floats<To>(dst, load_floats<From>(src));
  } else {
    store_doubles<To>(dst, load_doubles<From>(src));
  }
}

}  // namespace avx2
CUFERRY_DETAIL_END
// NOLINTEND(portability-simd-intrinsics)

#endif
