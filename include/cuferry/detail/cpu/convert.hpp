#pragma once

#include <cuferry/detail/common/arithmetic.hpp>
#include <cuferry/detail/cpu/convert_avx2.hpp>
#include <cuferry/detail/cpu/number_formats.hpp>

#include <cstddef>

CUFERRY_DETAIL_BEGIN

inline constexpr std::size_t conversion_block = 64;

/// Prefetches the bytes 4 KiB after a block, because the hardware prefetcher stops at each page
/// boundary.
inline void prefetch_ahead_of(const std::byte* src, std::size_t bytes) {
  for (std::size_t at = 0; at < bytes; at += cache_line) {
    __builtin_prefetch(pointer_to(address_of(src) + 4 * kib + at), 0, 2);
  }
}

/// Converts in blocks of a fixed count. With that and no aliasing, compilers vectorise the simpler
/// pairs of types from `-O2` on.
template <class To, class From>
void convert_portably(std::byte* __restrict dst, const std::byte* __restrict src,
                      std::size_t count) {
  std::size_t at = 0;
  for (; count - at >= conversion_block; at += conversion_block) {
    prefetch_ahead_of(src + at * sizeof(bits_t<From>), conversion_block * sizeof(bits_t<From>));
    for (std::size_t i = 0; i < conversion_block; ++i) convert_element<To, From>(dst, src, at + i);
  }
  for (; at < count; ++at) convert_element<To, From>(dst, src, at);
}

#ifdef __x86_64__
/// It is not inlined, so that the compiler can't move any of its work across the caller's changes
/// of the floating-point mode.
template <class To, class From>
CUFERRY_AVX2 __attribute__((flatten, noinline)) void convert_with_avx2(
    std::byte* __restrict dst, const std::byte* __restrict src, std::size_t count) {
  constexpr std::size_t dst_size = sizeof(bits_t<To>);
  constexpr std::size_t src_size = sizeof(bits_t<From>);
  std::size_t at = 0;
  for (; count - at >= conversion_block; at += conversion_block) {
    prefetch_ahead_of(src + at * src_size, conversion_block * src_size);
    if constexpr (avx2::converts<To, From>) {
      for (std::size_t i = at; i < at + conversion_block; i += 8) {
        avx2::convert_eight<To, From>(dst + i * dst_size, src + i * src_size);
      }
    } else {
      for (std::size_t i = 0; i < conversion_block; ++i)
        convert_element<To, From>(dst, src, at + i);
    }
  }
  for (; at < count; ++at) convert_element<To, From>(dst, src, at);
}
#endif

/// Converts `count` elements between two ranges that don't overlap, at any alignment.
template <class To, class From>
void convert_on_host(std::byte* dst, const std::byte* src, std::size_t count) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) {
    // Round to nearest, keep subnormals and trap nothing, whatever the program has chosen.
    const unsigned programs_mode = _mm_getcsr();
    _mm_setcsr(_MM_MASK_MASK);
    convert_with_avx2<To, From>(dst, src, count);
    _mm_setcsr(programs_mode);
    return;
  }
#endif
  convert_portably<To, From>(dst, src, count);
}

CUFERRY_DETAIL_END
