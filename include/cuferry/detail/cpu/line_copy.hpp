#pragma once

#include <cuferry/detail/common/arithmetic.hpp>
#include <cuferry/detail/common/copy_types.hpp>

#ifdef __x86_64__
#include <cpuid.h>
#endif

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstring>

CUFERRY_DETAIL_BEGIN

#ifdef __x86_64__

/// Whether the CPU can move a line from a core's own cache to the shared one.
inline bool can_demote() {
  static const bool supported = [] {
    constexpr unsigned cldemote_bit = 1U << 25;
    unsigned ignored = 0;
    unsigned features = 0;
    __get_cpuid_count(7, 0, &ignored, &ignored, &features, &ignored);
    return (features & cldemote_bit) != 0;
  }();
  return supported;
}

/// Asks the CPU to move a line from this core's cache to the shared one. A CPU without the
/// instruction skips it.
inline void demote(const std::byte* line) { __asm__ volatile("cldemote %0" : : "m"(*line)); }

// These are the compiler's own vector types, because including <immintrin.h> would take a fifth of
// the compile time.
using half_line = long long __attribute__((vector_size(32), may_alias));
using unaligned_half_line = long long __attribute__((vector_size(32), may_alias, aligned(1)));

/// Copies whole cache lines to an aligned destination. AVX-512 measured no faster.
template <caching Mode>
__attribute__((target("avx,prfchw"))) void copy_whole_lines(std::byte* dst, const std::byte* src,
                                                            std::size_t bytes) {
  // The loop prefetches for itself, because the hardware prefetcher stops at each page boundary.
  constexpr std::size_t read_ahead = 4 * kib;
  constexpr std::size_t write_ahead = 2 * kib;
  // Demoting trails the stores, because demoting a line right after its store would wait for that
  // store.
  constexpr std::size_t demote_behind = 1 * kib;

  for (std::size_t at = 0; at < bytes; at += cache_line) {
    if (at + read_ahead < bytes) __builtin_prefetch(src + at + read_ahead, 0, 2);
    auto* const to = reinterpret_cast<half_line*>(dst + at);
    const unaligned_half_line* const from =  // NOLINT(modernize-use-auto): it drops attributes
        reinterpret_cast<const unaligned_half_line*>(src + at);
    const half_line low = from[0];
    const half_line high = from[1];
    if constexpr (Mode == caching::bypass || Mode == caching::bypass_demote_source) {
      __asm__ volatile("vmovntdq %1, %0" : "=m"(to[0]) : "x"(low));
      __asm__ volatile("vmovntdq %1, %0" : "=m"(to[1]) : "x"(high));
    } else {
      if (at + write_ahead < bytes) __builtin_prefetch(dst + at + write_ahead, 1, 3);
      to[0] = low;
      to[1] = high;
    }
    if constexpr (Mode == caching::bypass_demote_source) demote(src + at);
    if constexpr (Mode == caching::demote) {
      if (at >= demote_behind) demote(dst + at - demote_behind);
    }
  }
  if constexpr (Mode == caching::demote) {
    for (std::size_t at = bytes - std::min(bytes, demote_behind); at < bytes; at += cache_line) {
      demote(dst + at);
    }
  }
}

/// A `memcpy` that leaves the cache lines where `mode` says, if the CPU can. The thread must call
/// `finish_lines` before it tells anybody that the bytes are written.
inline void copy_lines(caching mode, std::byte* dst, const std::byte* src, std::size_t bytes) {
  const std::size_t to_line = round_up(address_of(dst), cache_line) - address_of(dst);
  const std::size_t head = __builtin_cpu_supports("avx") ? std::min(bytes, to_line) : bytes;
  const std::size_t body = round_down(bytes - head, cache_line);
  std::memcpy(dst, src, head);
  std::memcpy(dst + head + body, src + head + body, bytes - head - body);
  if (body == 0) return;
  switch (mode) {
    case caching::keep:
      copy_whole_lines<caching::keep>(dst + head, src + head, body);
      break;
    case caching::demote:
      copy_whole_lines<caching::demote>(dst + head, src + head, body);
      break;
    case caching::bypass:
      copy_whole_lines<caching::bypass>(dst + head, src + head, body);
      break;
    case caching::bypass_demote_source:
      copy_whole_lines<caching::bypass_demote_source>(dst + head, src + head, body);
      break;
  }
}

/// Makes this thread's non-temporal stores visible before its later stores. A release store alone
/// does not order them.
inline void finish_lines() { __asm__ volatile("sfence" : : : "memory"); }

#else

inline bool can_demote() { return false; }

inline void copy_lines(caching, std::byte* dst, const std::byte* src, std::size_t bytes) {
  std::memcpy(dst, src, bytes);
}

inline void finish_lines() {}

#endif

/// Writes `bytes` as `copy_lines` would, from what `produce(offset, buffer, size)` puts into a
/// buffer that stays in the first-level cache. Offsets are multiples of a line.
template <class Produce>
void produce_lines(caching mode, std::byte* dst, std::size_t bytes, const Produce& produce) {
  alignas(cache_line) std::array<std::byte, 8 * kib> buffer;
  if (mode == caching::bypass_demote_source) mode = caching::bypass;
  for (std::size_t at = 0; at < bytes; at += buffer.size()) {
    const std::size_t size = std::min(buffer.size(), bytes - at);
    produce(at, buffer.data(), size);
    copy_lines(mode, dst + at, buffer.data(), size);
  }
}

CUFERRY_DETAIL_END
