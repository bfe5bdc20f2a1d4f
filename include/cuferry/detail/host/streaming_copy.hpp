#pragma once

#include <cuferry/core/arithmetic.hpp>

#if defined(__x86_64__)
#include <immintrin.h>
#endif

#include <algorithm>
#include <cstddef>
#include <cstring>

CUFERRY_NAMESPACE_BEGIN
namespace detail {

#if defined(__x86_64__)
// NOLINTBEGIN(portability-simd-intrinsics)

// The hardware prefetcher stops at each page boundary, so these loops ask for the next page.
inline constexpr std::size_t prefetch_distance = 4 * kib;

inline void prefetch_ahead(const std::byte* src, std::size_t at, std::size_t bytes) {
  if (at + prefetch_distance < bytes) __builtin_prefetch(src + at + prefetch_distance, 0, 2);
}

// Each of these copies whole cache lines to an aligned destination.

__attribute__((target("avx512f"))) inline void stream_lines_avx512(std::byte* dst,
                                                                   const std::byte* src,
                                                                   std::size_t bytes) {
  for (std::size_t at = 0; at < bytes; at += cache_line) {
    prefetch_ahead(src, at, bytes);
    _mm512_stream_si512(reinterpret_cast<__m512i*>(dst + at), _mm512_loadu_si512(src + at));
  }
}

__attribute__((target("avx"))) inline void stream_lines_avx(std::byte* dst, const std::byte* src,
                                                            std::size_t bytes) {
  for (std::size_t at = 0; at < bytes; at += cache_line) {
    prefetch_ahead(src, at, bytes);
    auto* const to = reinterpret_cast<__m256i*>(dst + at);
    const auto* const from = reinterpret_cast<const __m256i_u*>(src + at);
    const __m256i low = _mm256_loadu_si256(from);
    const __m256i high = _mm256_loadu_si256(from + 1);
    _mm256_stream_si256(to, low);
    _mm256_stream_si256(to + 1, high);
  }
}

using line_copier = void (*)(std::byte*, const std::byte*, std::size_t);

inline void streaming_copy_with(line_copier copy_lines, std::byte* dst, const std::byte* src,
                                std::size_t bytes) {
  const std::size_t head = std::min(bytes, round_up(address_of(dst), cache_line) - address_of(dst));
  const std::size_t body = round_down(bytes - head, cache_line);
  std::memcpy(dst, src, head);
  copy_lines(dst + head, src + head, body);
  std::memcpy(dst + head + body, src + head + body, bytes - head - body);
  // A release store does not order non-temporal stores.
  _mm_sfence();
}

// NOLINTEND(portability-simd-intrinsics)
#endif

/// `memcpy` that writes past the cache where the CPU can. That saves reading the destination's
/// lines first, and DMA need not fetch them back from this core.
inline void streaming_copy(std::byte* dst, const std::byte* src, std::size_t bytes) {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx512f")) {
    streaming_copy_with(stream_lines_avx512, dst, src, bytes);
    return;
  }
  if (__builtin_cpu_supports("avx")) {
    streaming_copy_with(stream_lines_avx, dst, src, bytes);
    return;
  }
#endif
  std::memcpy(dst, src, bytes);
}

}  // namespace detail
CUFERRY_NAMESPACE_END
