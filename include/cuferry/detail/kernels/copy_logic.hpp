#pragma once

// The copy kernel's layout and per-thread work. A host compiler builds it too, for tests.

#include <cuferry/core/arithmetic.hpp>
#include <cuferry/core/copy_terms.hpp>

#include <cuda_runtime_api.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>

CUFERRY_NAMESPACE_BEGIN
namespace detail {

struct alignas(16) wide_word {
  std::uint64_t low;
  std::uint64_t high;
};

/// A copy as `head` single bytes, then aligned words of the destination, then single bytes again.
struct kernel_copy {
  std::byte* dst;
  const std::byte* src;
  std::size_t bytes;
  std::size_t head;
  std::size_t words;
  unsigned shift;  ///< How far past an aligned word of the source each word's bytes start.
  unsigned blocks;
  unsigned threads;  ///< In each block.
};

inline constexpr unsigned max_block_threads = 1024;

/// The words start on a line of the host's memory, so that each warp asks the link for whole lines.
inline kernel_copy lay_out_kernel_copy(const byte_copy& copy, direction way, unsigned max_blocks) {
  constexpr std::size_t word = sizeof(wide_word);
  constexpr std::size_t line = 128;
  constexpr std::size_t warp = 32;
  const std::size_t shift = (address_of(copy.src) - address_of(copy.dst)) % word;
  const std::uintptr_t host = address_of(way == direction::upload ? copy.src : copy.dst);
  std::size_t head = round_up(host, line) - host;
  if (way == direction::upload) {
    head += shift;
  } else if (head < shift) {
    head += line;  // The first source word would start before the source does.
  }
  head = std::min(head, copy.bytes);
  // A shifted word reads to the end of the source word after its own.
  const std::size_t overhang = shift != 0 ? word - shift : 0;
  const std::size_t words = (std::max(copy.bytes - head, overhang) - overhang) / word;

  // A small block finds room sooner on a busy GPU.
  const std::size_t threads =
      std::clamp<std::size_t>(round_up(words, warp), line, max_block_threads);
  const std::size_t blocks =
      std::clamp<std::size_t>(round_up(words, threads) / threads, 1, max_blocks);
  return {copy.dst,
          copy.src,
          copy.bytes,
          head,
          words,
          static_cast<unsigned>(shift),
          static_cast<unsigned>(blocks),
          static_cast<unsigned>(threads)};
}

/// The word that starts `shift` bytes into `from`.
template <bool Shifted>
__host__ __device__ wide_word load_word(const wide_word* from, unsigned shift) {
  const wide_word first = from[0];
  if constexpr (Shifted) {
    const wide_word second = from[1];
    const bool far = shift >= 8;
    const std::uint64_t a = far ? first.high : first.low;
    const std::uint64_t b = far ? second.low : first.high;
    const std::uint64_t c = far ? second.high : second.low;
    // Shifting left in two steps also works for no bits at all.
    const unsigned bits = shift % 8 * 8;
    return {a >> bits | b << 1 << (63 - bits), b >> bits | c << 1 << (63 - bits)};
  } else {
    return first;
  }
}

/// The share of thread `index`, counted across all blocks.
template <bool Shifted>
__host__ __device__ void copy_as_thread(const kernel_copy& copy, std::size_t index) {
  const std::size_t stride = std::size_t{copy.blocks} * copy.threads;
  if (copy.words != 0) {
    auto* const to = reinterpret_cast<wide_word*>(copy.dst + copy.head);
    const auto* const from = reinterpret_cast<const wide_word*>(copy.src + copy.head - copy.shift);
    std::size_t at = index;
    // Four loads in flight for each thread cover the link's latency.
    for (; at + 3 * stride < copy.words; at += 4 * stride) {
      const wide_word a = load_word<Shifted>(from + at, copy.shift);
      const wide_word b = load_word<Shifted>(from + at + stride, copy.shift);
      const wide_word c = load_word<Shifted>(from + at + 2 * stride, copy.shift);
      const wide_word d = load_word<Shifted>(from + at + 3 * stride, copy.shift);
      to[at] = a;
      to[at + stride] = b;
      to[at + 2 * stride] = c;
      to[at + 3 * stride] = d;
    }
    for (; at < copy.words; at += stride) to[at] = load_word<Shifted>(from + at, copy.shift);
  }
  const std::size_t in_words = copy.words * sizeof(wide_word);
  for (std::size_t single = index; single < copy.bytes - in_words; single += stride) {
    const std::size_t at = single < copy.head ? single : single + in_words;
    copy.dst[at] = copy.src[at];
  }
}

}  // namespace detail
CUFERRY_NAMESPACE_END
