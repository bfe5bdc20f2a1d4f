#pragma once

// The per-thread work of the kernel that copies a list of pieces, each by one warp.

#include <cuferry/detail/common/arithmetic.hpp>
#include <cuferry/detail/common/copy_types.hpp>
#include <cuferry/detail/kernels/copy_logic.hpp>

#include <cstddef>

CUFERRY_DETAIL_BEGIN

/// What a launch of the pieces kernel needs. The addresses are the device's, and every piece is
/// smaller than 4 GiB. The launch copies the list, which need not outlive it.
struct kernel_pieces {
  const byte_copy* pieces;
  std::size_t count;
  direction way;
  launch_grid grid;
};

/// One lane's share of `count` aligned words. The warp's rows start `skew` words before the first
/// word, so that each row covers whole lines of the host's memory.
template <bool Shifted>
CUFERRY_HOST_DEVICE void copy_words(wide_word* to, const wide_word* from, unsigned count,
                                    unsigned shift, unsigned skew, unsigned lane) {
  constexpr unsigned rows = 4;
  constexpr unsigned row_words = warp_size;
  for (unsigned tile = 0; tile < count + skew; tile += rows * row_words) {
    wide_word held[rows][2]{};  // NOLINT(modernize-avoid-c-arrays)
    // For a position before the first word, this wraps around to a value beyond `count`, which the
    // loops skip.
    const unsigned first = tile + lane - skew;
    for (unsigned row = 0, at = first; row < rows; ++row, at += row_words) {
      if (at < count) held[row][0] = from[at];
      if (Shifted && at < count) held[row][1] = from[at + 1];
    }
    for (unsigned row = 0, at = first; row < rows; ++row, at += row_words) {
      if (at < count) to[at] = Shifted ? join(held[row][0], held[row][1], shift) : held[row][0];
    }
  }
}

/// One lane's share of a piece. A short one takes a single round trip over the link.
inline CUFERRY_HOST_DEVICE void copy_piece(byte_copy piece, direction way, unsigned lane) {
  constexpr unsigned word = sizeof(wide_word);
  const auto bytes = static_cast<unsigned>(piece.bytes);
  const auto shift = static_cast<unsigned>(address_of(piece.src) - address_of(piece.dst)) % word;
  // Only words that lie wholly inside the source are loaded. That leaves fewer than 32 bytes at
  // each end, so each lane copies at most one byte of the head and one of the tail.
  const unsigned head = shift + static_cast<unsigned>(0 - address_of(piece.src)) % word;
  const unsigned overhang = (word - shift) % word;
  const unsigned words = bytes > head + overhang ? (bytes - head - overhang) / word : 0;
  const unsigned tail = head + words * word + lane;
  const bool in_head = lane < head && lane < bytes;
  const bool in_tail = tail < bytes;

  const std::byte first = in_head ? piece.src[lane] : std::byte{};
  const std::byte last = in_tail ? piece.src[tail] : std::byte{};
  if (words != 0) {
    auto* const to = reinterpret_cast<wide_word*>(piece.dst + head);
    const auto* const from = reinterpret_cast<const wide_word*>(piece.src + head - shift);
    const auto skew =
        static_cast<unsigned>(address_of(way == direction::upload ? from : to) % link_line / word);
    if (shift != 0) {
      copy_words<true>(to, from, words, shift, skew, lane);
    } else {
      copy_words<false>(to, from, words, shift, skew, lane);
    }
  }
  if (in_head) piece.dst[lane] = first;
  if (in_tail) piece.dst[tail] = last;
}

/// The share of thread `index` of `threads`.
inline CUFERRY_HOST_DEVICE void copy_pieces_as_thread(const byte_copy* pieces, unsigned count,
                                                      direction way, unsigned index,
                                                      unsigned threads) {
  constexpr unsigned lanes = warp_size;
  for (unsigned piece = index / lanes; piece < count; piece += threads / lanes) {
    copy_piece(pieces[piece], way, index % lanes);
  }
}

CUFERRY_DETAIL_END
