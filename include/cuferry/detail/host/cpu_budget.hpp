#pragma once

#include <cuferry/detail/host/cgroup.hpp>

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstdlib>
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
CUFERRY_COLD inline int cpu_budget(const std::string& root = "") {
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
