#pragma once

#include <cuferry/detail/machine/cgroup.hpp>
#include <cuferry/detail/machine/cpu_set.hpp>
#include <cuferry/detail/machine/ranks.hpp>
#include <cuferry/detail/machine/small_file.hpp>
#include <cuferry/detail/os/per_process.hpp>

#include <dirent.h>
#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdlib>
#include <memory>
#include <string>
#include <vector>

CUFERRY_DETAIL_BEGIN

/// The CPUs that the process had when GNU OpenMP bound its main thread to one of them, which it
/// does before `main`. Empty if it didn't.
CUFERRY_COLD inline cpu_set find_openmp_cpus() {
  cpu_set cpus;
  // NOLINTBEGIN(concurrency-mt-unsafe)
  const bool binds = std::getenv("OMP_PROC_BIND") != nullptr ||
                     std::getenv("OMP_PLACES") != nullptr ||
                     std::getenv("GOMP_CPU_AFFINITY") != nullptr;
  // NOLINTEND(concurrency-mt-unsafe)
  void* const library = binds ? ::dlopen("libgomp.so.1", RTLD_LAZY | RTLD_NOLOAD) : nullptr;
  if (library == nullptr) return cpus;
  ::dlclose(library);  // The program's own reference keeps it loaded.
  const auto places = reinterpret_cast<int (*)()>(::dlsym(library, "omp_get_num_places"));
  const auto size_of = reinterpret_cast<int (*)(int)>(::dlsym(library, "omp_get_place_num_procs"));
  const auto list =
      reinterpret_cast<void (*)(int, int*)>(::dlsym(library, "omp_get_place_proc_ids"));
  for (int place = 0; list != nullptr && place < places(); ++place) {
    std::vector<int> ids(static_cast<std::size_t>(size_of(place)));
    list(place, ids.data());
    for (const int id : ids) cpus.add(static_cast<std::size_t>(id));
  }
  return cpus;
}

/// `find_openmp_cpus()` as it was at the first call. That call takes the dynamic loader's lock, so
/// it must not come under a lock of ours: a library's constructor may hold the one and want the
/// other.
CUFERRY_COLD inline const cpu_set& openmp_cpus() {
  struct found {
    cpu_set cpus = find_openmp_cpus();
  };
  static std::atomic<void*> kept{nullptr};
  return made_once<found>(kept).cpus;
}

inline constexpr const char* own_thread_name = "cuferry";

/// The CPUs on which any of the program's threads may run. A launcher's binding holds for all
/// threads, whereas a thread that binds itself should not confine ours. Ours don't count, because
/// they set their own CPUs.
CUFERRY_COLD inline cpu_set process_cpus() {
  cpu_set cpus = cpu_set::of_thread(0);
  cpus |= openmp_cpus();
  const std::unique_ptr<DIR, int (*)(DIR*)> threads(::opendir("/proc/self/task"), ::closedir);
  if (!threads) return cpus;
  // NOLINTNEXTLINE(concurrency-mt-unsafe): no other thread has this stream
  while (const dirent* const entry = ::readdir(threads.get())) {
    cpu_set more = cpu_set::of_thread(static_cast<pid_t>(std::strtol(entry->d_name, nullptr, 10)));
    more |= cpus;
    if (more == cpus) continue;
    const std::string name = read_text(std::string("/proc/self/task/") + entry->d_name + "/comm");
    if (name != std::string(own_thread_name) + '\n') cpus = more;
  }
  return cpus;
}

/// How many of its `cpus` this process can keep busy without being throttled or crowding its
/// sibling ranks.
CUFERRY_COLD inline int cpu_budget(const cpu_set& cpus = process_cpus(),
                                   const std::string& root = "") {
  // Ranks share their launcher's CPUs. One that the launcher has bound keeps what it was given.
  cpu_set shared = cpu_set::of_thread(::getppid());
  shared |= cpus;
  const int share = std::min(shared.count(), cgroup_quota(root)) / local_ranks();
  return std::max(1, std::min(cpus.count(), share));
}

CUFERRY_DETAIL_END
