#pragma once

#include <cuferry/detail/common/arithmetic.hpp>

#include <cstddef>
#include <cstdint>

CUFERRY_DETAIL_BEGIN

/// Words in pinned memory, through which the host can call off a launch that has not started.
///
/// The link has no atomic operations, so each side writes a word of its own and then reads the
/// other's. A block says that it has entered and then looks whether its launch is revoked. The host
/// revokes it and then looks which blocks have entered. At least one of them sees the other.
struct launch_board {
  static constexpr std::size_t max_blocks = 1024;

  /// The GPU reads a word of the host's for one block at a time, which takes a microsecond. It
  /// reads words that are this far apart all at once, so each block has its own.
  struct alignas(32) revocation {
    std::uint32_t ticket;  ///< That of a launch which must do nothing.
  };

  revocation revoked[max_blocks];  // NOLINT(modernize-avoid-c-arrays)
  /// A launch's ticket once that block has entered, and one more once it has left.
  alignas(2 * cache_line) std::uint32_t blocks[max_blocks];  // NOLINT(modernize-avoid-c-arrays)
};

/// Every kernel takes this argument, which tells its blocks where to check whether the launch has
/// been revoked. A launch with no board can't be revoked.
struct launch_permit {
  launch_board* board = nullptr;
  /// Names the launch. It is even, and differs from the ticket of the launch before.
  std::uint32_t ticket = 0;
};

/// Writes a word that the other side reads, after all earlier writes.
inline CUFERRY_HOST_DEVICE void publish(std::uint32_t& word, std::uint32_t value) {
#ifdef __CUDA_ARCH__
  __threadfence_system();
  *static_cast<volatile std::uint32_t*>(&word) = value;
#else
  __atomic_store_n(&word, value, __ATOMIC_SEQ_CST);
#endif
}

inline CUFERRY_HOST_DEVICE std::uint32_t observe(const std::uint32_t& word) {
#ifdef __CUDA_ARCH__
  return *static_cast<const volatile std::uint32_t*>(&word);
#else
  return __atomic_load_n(&word, __ATOMIC_SEQ_CST);
#endif
}

/// One thread calls this for its block, if there is a board. Tells whether the block may work.
inline CUFERRY_HOST_DEVICE bool enter_block(const launch_permit& permit, unsigned block) {
#ifdef __CUDA_ARCH__
  *static_cast<volatile std::uint32_t*>(&permit.board->blocks[block]) = permit.ticket;
  __threadfence_system();
#else
  publish(permit.board->blocks[block], permit.ticket);
#endif
  return observe(permit.board->revoked[block].ticket) != permit.ticket;
}

/// One thread calls this for its block once all of the block's threads have finished, whether or
/// not they were allowed to work.
inline CUFERRY_HOST_DEVICE void leave_block(const launch_permit& permit, unsigned block) {
  publish(permit.board->blocks[block], permit.ticket + 1);
}

CUFERRY_DETAIL_END
