#pragma once

#include <cuferry/version.hpp>

#include <cstddef>
#include <cstdint>

CUFERRY_NAMESPACE_BEGIN

/// Why a copy that should have been staged went to the driver instead.
enum class fallback {
  none,
  no_wait_values,   ///< Streams can't wait on a flag here.
  pinning_refused,  ///< The system would not pin memory.
  no_threads,       ///< No worker could be started, or the process is exiting.
  pool_exhausted,   ///< Other busy streams held every ring or all the staging memory.
  foreign_memory,   ///< The device range is on another GPU than the stream, or spans allocations.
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
