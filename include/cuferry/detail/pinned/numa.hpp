#pragma once

#include <cuferry/detail/common/text.hpp>
#include <cuferry/detail/machine/cpu_set.hpp>
#include <cuferry/detail/machine/small_file.hpp>
#include <cuferry/detail/os/pages.hpp>

#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cstddef>
#include <cstdlib>
#include <string>

CUFERRY_DETAIL_BEGIN

/// Asks that untouched pages come from `node`, and tells whether the system agreed.
inline bool prefer_numa_node(void* pages, std::size_t bytes, int node) {
  constexpr long preferred_policy = 1;  // MPOL_PREFERRED, whose header clashes with libnuma's.
  constexpr std::size_t word_bits = 64;
  std::array<unsigned long, 16> mask{};
  const auto bit = static_cast<std::size_t>(node);
  if (node < 0 || bit >= mask.size() * word_bits) return false;
  mask[bit / word_bits] = 1UL << bit % word_bits;
  return ::syscall(SYS_mbind, pages, bytes, preferred_policy, mask.data(),
                   mask.size() * word_bits + 1, 0L) == 0;
}

/// The CPUs of a NUMA node. The set is empty if the node has none, or the system doesn't tell.
CUFERRY_COLD inline cpu_set cpus_of_numa_node(int node, const std::string& root = "") {
  // The file holds a list such as "0-3,8".
  std::string list =
      read_text(text("%s/sys/devices/system/node/node%d/cpulist", root.c_str(), node));
  cpu_set cpus;
  for (char* next = list.data(); *next >= '0' && *next <= '9';) {
    const std::size_t first = std::strtoul(next, &next, 10);
    const std::size_t last = *next == '-' ? std::strtoul(next + 1, &next, 10) : first;
    for (std::size_t cpu = first; cpu <= last && cpu < cpu_set::capacity; ++cpu) cpus.add(cpu);
    if (*next == ',') ++next;
  }
  return cpus;
}

/// Moves the calling thread to those of `cpus` that it already may use. If there are none, it moves
/// to any of `cpus` that its cgroup allows, and otherwise stays where it is.
inline void move_thread_to(const cpu_set& cpus) {
  cpu_set both = cpu_set::of_thread(0);
  both &= cpus;
  (both.count() > 0 ? both : cpus).confine_thread();
}

/// Faults in a new mapping with memory from `node`. If the node is unknown or out of reach, the
/// pages come from any node, since such memory is only slower.
CUFERRY_COLD inline void populate_on_numa_node(std::byte* data, std::size_t bytes, int node,
                                               const std::string& root = "") {
  // Docker's default profile refuses to set a memory policy. A page then comes from the node of the
  // CPU that touches it first, so the threads that touch the pages move to the node's CPUs.
  const cpu_set cpus =
      prefer_numa_node(data, bytes, node) ? cpu_set{} : cpus_of_numa_node(node, root);
  if (cpus.count() == 0) {
    populate_in_parallel(data, bytes);
  } else {
    populate_in_parallel(data, bytes, [&] { move_thread_to(cpus); });
  }
}

CUFERRY_DETAIL_END
