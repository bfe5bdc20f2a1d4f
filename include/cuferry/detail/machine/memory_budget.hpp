#pragma once

// How much host memory a process takes by default.

#include <cuferry/detail/common/arithmetic.hpp>
#include <cuferry/detail/machine/cgroup.hpp>
#include <cuferry/detail/machine/ranks.hpp>

#include <unistd.h>

#include <algorithm>
#include <cstddef>
#include <string>

CUFERRY_DETAIL_BEGIN

/// The machine's memory, or the cgroup's limit if that is less.
CUFERRY_COLD inline std::size_t usable_memory(const std::string& root = "") {
  return std::min(static_cast<std::size_t>(::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE)),
                  static_cast<std::size_t>(cgroup_memory(root)));
}

/// A quarter for a lone process. A node's ranks share a half.
inline std::size_t default_pool_capacity(const std::string& root = "") {
  return usable_memory(root) / 2 / static_cast<std::size_t>(std::max(local_ranks(), 2));
}

/// For asynchronous saves. A node's ranks share a quarter.
inline std::size_t default_file_buffer_bytes(const std::string& root = "") {
  const std::size_t share = usable_memory(root) / 4 / static_cast<std::size_t>(local_ranks());
  return std::clamp(share, mib, 4096 * mib);
}

CUFERRY_DETAIL_END
