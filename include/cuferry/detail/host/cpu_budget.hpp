#pragma once

#include <cuferry/detail/host/small_file.hpp>

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstdlib>
#include <fstream>
#include <string>

CUFERRY_NAMESPACE_BEGIN
namespace detail {

/// The CPUs of the calling thread and of the main thread. A caller that is bound to one core should
/// not confine our threads to it.
inline cpu_set_t process_cpus() {
  cpu_set_t mine{};
  cpu_set_t main_thread{};
  ::sched_getaffinity(0, sizeof mine, &mine);
  ::sched_getaffinity(::getpid(), sizeof main_thread, &main_thread);
  CPU_OR(&mine, &mine, &main_thread);
  return mine;
}

/// The whole CPUs that the quota of the cgroup in `directory` pays for; `INT_MAX` without a quota.
inline int quota_in(const std::string& directory) {
  long long quota = 0;
  long long period = 0;
  if (!(std::ifstream(directory + "/cpu.max") >> quota >> period)) {
    quota = read_number(directory + "/cpu.cfs_quota_us");
    period = read_number(directory + "/cpu.cfs_period_us");
  }
  if (quota <= 0 || period <= 0) return INT_MAX;
  return static_cast<int>(std::clamp<long long>(quota / period, 1, INT_MAX));
}

/// The tightest CPU quota among this process's cgroup and its ancestors, in cgroup v1 or v2.
inline int cgroup_quota(const std::string& root = "") {
  int cpus = INT_MAX;
  std::ifstream memberships(root + "/proc/self/cgroup");
  std::string id;
  std::string controllers;
  std::string path;
  while (std::getline(memberships, id, ':') && std::getline(memberships, controllers, ':') &&
         std::getline(memberships, path)) {
    const bool v1 = (',' + controllers + ',').find(",cpu,") != std::string::npos;
    if (!v1 && !controllers.empty()) continue;
    const std::string mount = root + (v1 ? "/sys/fs/cgroup/cpu" : "/sys/fs/cgroup");
    // In a container the path may be the host's. Its own group is then the mount itself.
    for (auto end = path.size(); end != std::string::npos; end = path.rfind('/')) {
      path.resize(end);
      cpus = std::min(cpus, quota_in(mount + path));
    }
  }
  return cpus;
}

/// The number of processes that torchrun or an MPI launcher started on this node.
inline int local_ranks() {
  for (const char* name : {"LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS"}) {
    const char* text = std::getenv(name);  // NOLINT(concurrency-mt-unsafe)
    const long ranks = text != nullptr ? std::strtol(text, nullptr, 10) : 0;
    if (ranks > 0 && ranks < INT_MAX) return static_cast<int>(ranks);
  }
  return 1;
}

/// How many CPUs this process can keep busy without being throttled or crowding its sibling ranks.
inline int cpu_budget(const std::string& root = "") {
  const cpu_set_t mine = process_cpus();
  // Ranks share their launcher's CPUs. One that the launcher has bound keeps what it was given.
  cpu_set_t shared{};
  ::sched_getaffinity(::getppid(), sizeof shared, &shared);
  CPU_OR(&shared, &shared, &mine);
  const int share = std::min(CPU_COUNT(&shared), cgroup_quota(root)) / local_ranks();
  return std::max(1, std::min(CPU_COUNT(&mine), share));
}

}  // namespace detail
CUFERRY_NAMESPACE_END
