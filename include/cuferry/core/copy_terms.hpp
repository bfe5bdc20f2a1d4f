#pragma once

#include <cuferry/core/version.hpp>

#include <cstddef>

CUFERRY_NAMESPACE_BEGIN
namespace detail {

/// Host memory counts as pinned only if one registration covers all of it.
enum class memory_kind { pageable, pinned, device, managed };

enum class direction { upload, download };

/// Where a host copy leaves the cache lines that it writes.
enum class caching {
  keep,                  ///< In the core's own cache.
  demote,                ///< In the cache that the cores share.
  bypass,                ///< In memory.
  bypass_demote_source,  ///< In memory, and those that it reads go to the shared cache.
};

struct byte_copy {
  std::byte* dst;
  const std::byte* src;
  std::size_t bytes;
};

}  // namespace detail
CUFERRY_NAMESPACE_END
