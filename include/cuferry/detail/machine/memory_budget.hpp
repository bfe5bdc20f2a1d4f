#pragma once

// How much host memory a process takes by default.

#include <cuferry/detail/common/arithmetic.hpp>
#include <cuferry/detail/machine/cgroup.hpp>
#include <cuferry/detail/machine/ranks.hpp>

#include <unistd.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <string>

CUFERRY_DETAIL_BEGIN

/// The machine's memory, or the cgroup's limit if that is less.
CUFERRY_COLD inline std::size_t usable_memory(const std::string& root = "") {
  return std::min(static_cast<std::size_t>(::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE)),
                  static_cast<std::size_t>(cgroup_memory(root)));
}

/// The number that follows `key` at the start of a later line of `contents`, or zero.
CUFERRY_COLD inline long long number_after(const std::string& contents, const char* key) {
  const std::string start = text("\n%s", key);
  const std::size_t at = contents.find(start);
  return at != std::string::npos ? std::strtoll(&contents[at + start.size()], nullptr, 10) : 0;
}

/// How much the page cache can take before it drops anything that is in repeated use: the memory
/// that is free or holds inactive pages of files, on the machine and in the cgroup.
CUFERRY_COLD inline std::uint64_t room_in_page_cache(const std::string& root = "") {
  const std::string machine = read_text(root + "/proc/meminfo");
  const long long kibs =
      number_after(machine, "MemFree:") + number_after(machine, "Inactive(file):");
  const long long in_cgroup = tightest_limit(root.c_str(), "memory", [](const char* directory) {
    const long long limit = memory_limit_in(directory);
    if (limit <= 0) return limit;
    const long long used = std::max(read_number(text("%s/memory.current", directory)),
                                    read_number(text("%s/memory.usage_in_bytes", directory)));
    const std::string counts = read_text(text("%s/memory.stat", directory));
    const long long inactive = std::max(number_after(counts, "inactive_file "),
                                        number_after(counts, "total_inactive_file "));
    return std::max(limit - std::max(used - inactive, 0LL), 1LL);
  });
  return static_cast<std::uint64_t>(std::min(kibs * 1024, in_cgroup));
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
