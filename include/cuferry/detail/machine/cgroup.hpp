#pragma once

// The limits of this process's cgroup and its ancestors, in cgroup v1 or v2.

#include <cuferry/detail/common/text.hpp>
#include <cuferry/detail/machine/small_file.hpp>

#include <algorithm>
#include <climits>
#include <cstdlib>
#include <cstring>
#include <string>

CUFERRY_DETAIL_BEGIN

/// The least positive value that `limit_in(directory)` gives, or `LLONG_MAX`.
CUFERRY_COLD inline long long tightest_limit(const char* root, const char* controller,
                                             long long (*limit_in)(const char*)) {
  long long tightest = LLONG_MAX;
  // Each line is "id:controllers:path", with no controllers in v2.
  for_each_line(text("%s/proc/self/cgroup", root), [&](char* line) {
    char* const controllers = std::strchr(line, ':');
    char* const path = controllers != nullptr ? std::strchr(controllers + 1, ':') : nullptr;
    if (path == nullptr) return;
    *path = '\0';
    const bool v1 =
        text(",%s,", controllers + 1).find(text(",%s,", controller)) != std::string::npos;
    if (!v1 && controllers[1] != '\0') return;
    // In a container the path may be the host's. Its own group is then the mount itself.
    for (char* end = std::strchr(path + 1, '\0'); end != nullptr;
         end = std::strrchr(path + 1, '/')) {
      *end = '\0';
      const long long limit =
          limit_in(text("%s/sys/fs/cgroup/%s%s", root, v1 ? controller : "", path + 1).c_str());
      if (limit > 0) tightest = std::min(tightest, limit);
    }
  });
  return tightest;
}

/// The whole CPUs that the quota pays for, and at least one. `INT_MAX` without a quota.
CUFERRY_COLD inline int cgroup_quota(const std::string& root = "") {
  const long long cpus = tightest_limit(root.c_str(), "cpu", [](const char* directory) {
    // Version 2 has both numbers in one file, with "max" for no quota. Version 1 has two files.
    const std::string numbers = read_text(text("%s/cpu.max", directory)) +
                                read_text(text("%s/cpu.cfs_quota_us", directory)) + " " +
                                read_text(text("%s/cpu.cfs_period_us", directory));
    char* rest = nullptr;
    const long long quota = std::strtoll(numbers.c_str(), &rest, 10);
    const long long period = std::strtoll(rest, nullptr, 10);
    return quota > 0 && period > 0 ? std::max(quota / period, 1LL) : -1;
  });
  return static_cast<int>(std::min<long long>(cpus, INT_MAX));
}

/// The limit that one group sets itself, in bytes. Negative if it has none.
CUFERRY_COLD inline long long memory_limit_in(const char* directory) {
  return std::max(read_number(text("%s/memory.max", directory)),
                  read_number(text("%s/memory.limit_in_bytes", directory)));
}

/// In bytes. `LLONG_MAX` without a limit.
CUFERRY_COLD inline long long cgroup_memory(const std::string& root = "") {
  return tightest_limit(root.c_str(), "memory", memory_limit_in);
}

CUFERRY_DETAIL_END
