#pragma once

#include <cuferry/types.h>
#include <cuferry/detail/common/macros.hpp>

#include <cstddef>
#include <cstdint>

CUFERRY_NAMESPACE_BEGIN

/// Why a copy that should have been staged went to the driver instead.
enum class fallback {
  none = CUFERRY_FALLBACK_NONE,
  /// Streams can't wait on a flag here.
  no_wait_values = CUFERRY_FALLBACK_NO_WAIT_VALUES,
  /// The system would not pin memory.
  pinning_refused = CUFERRY_FALLBACK_PINNING_REFUSED,
  /// No worker could be started, or the process is exiting.
  no_threads = CUFERRY_FALLBACK_NO_THREADS,
  /// Other busy streams held every ring or all the staging memory.
  pool_exhausted = CUFERRY_FALLBACK_POOL_EXHAUSTED,
  /// The device range is on another GPU than the stream, or spans allocations.
  foreign_memory = CUFERRY_FALLBACK_FOREIGN_MEMORY,
};

/// An engine's totals since it was made. Copies count when they are enqueued. A blocking copy that
/// cuferry can't speed up reaches no engine if it has the default policy, and its stream is the
/// legacy one or is non-blocking and idle.
struct statistics {
  std::uint64_t staged_copies = 0;
  std::uint64_t staged_bytes = 0;
  std::uint64_t direct_copies = 0;  ///< Not staged, by choice or as a fallback.
  std::uint64_t direct_bytes = 0;
  std::uint64_t kernel_copies = 0;  ///< Those of either kind that a kernel moved.
  std::uint64_t fallbacks = 0;
  fallback last_fallback = fallback::none;
  std::size_t pinned_bytes = 0;  ///< Never shrinks, so it is the high-water mark too.
  int workers = 0;               ///< Threads started so far.
};

CUFERRY_NAMESPACE_END
