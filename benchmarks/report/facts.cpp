#include "facts.hpp"

#include <cuferry/detail/machine/cgroup.hpp>
#include <cuferry/detail/machine/cpu_budget.hpp>
#include <cuferry/detail/machine/pci.hpp>
#include <cuferry/detail/pinned/numa.hpp>

#include <algorithm>
#include <array>
#include <climits>
#include <fstream>
#include <stdexcept>
#include <vector>

namespace report {
namespace {

template <class T>
std::optional<T> first_in(const std::string& path) {
  T value{};
  if (std::ifstream(path) >> value) return value;
  return std::nullopt;
}

/// Reads a speed such as "16.0 GT/s PCIe".
std::optional<int> generation_in(const std::string& path) {
  constexpr std::array gigatransfers{2.5, 5.0, 8.0, 16.0, 32.0, 64.0, 128.0};
  const auto* const found =
      std::find(gigatransfers.begin(), gigatransfers.end(), first_in<double>(path).value_or(0));
  if (found == gigatransfers.end()) return std::nullopt;
  return static_cast<int>(found - gigatransfers.begin()) + 1;
}

/// Reads a list such as "0-3,8".
std::vector<std::size_t> list_in(const std::string& path) {
  std::vector<std::size_t> members;
  std::ifstream file(path);
  for (std::size_t first = 0; file >> first; file.ignore()) {
    std::size_t last = first;
    if (file.peek() == '-') file.ignore() >> last;
    while (first <= last) members.push_back(first++);
  }
  return members;
}

numa_facts read_numa(const std::string& pci_address, const cuferry::detail::cpu_set& allowed,
                     const std::string& root) {
  const std::string folder = root + "/sys/devices/system/node/";
  numa_facts numa;
  if (const auto nodes = list_in(folder + "online"); !nodes.empty()) {
    numa.nodes = static_cast<int>(nodes.size());
  }
  const int node = cuferry::detail::pci_device(pci_address, root).numa_node();
  if (node < 0) return numa;
  numa.gpu_node = node;
  auto near = cuferry::detail::cpus_of_numa_node(node, root);
  if (near.count() == 0) return numa;
  near &= allowed;
  numa.far_cpus = allowed.count() - near.count();
  return numa;
}

/// The choice that is marked in "always [madvise] never".
std::optional<std::string> read_huge_pages(const std::string& root) {
  std::ifstream file(root + "/sys/kernel/mm/transparent_hugepage/enabled");
  std::string mode;
  if (std::getline(file, mode, '[') && std::getline(file, mode, ']')) return mode;
  return std::nullopt;
}

/// What the system could give without swapping.
std::size_t read_available_bytes() {
  const std::string label = "MemAvailable:";
  std::ifstream file("/proc/meminfo");
  for (std::string line; std::getline(file, line);) {
    if (line.rfind(label, 0) == 0) return std::stoull(line.substr(label.size())) * 1024;
  }
  throw std::runtime_error("/proc/meminfo doesn't tell how much memory is available");
}

}  // namespace

std::optional<link_facts> read_link(const std::string& pci_address, const std::string& root) {
  const std::string folder = root + "/sys/bus/pci/devices/" + pci_address + "/";
  const auto rate = cuferry::detail::pci_device(pci_address, root).link_rate();
  const auto lanes = first_in<int>(folder + "current_link_width");
  if (!rate || !lanes) return std::nullopt;
  auto max_lanes = first_in<int>(folder + "max_link_width");
  // Linux gives 255 for a width that it doesn't know.
  if (max_lanes < *lanes || max_lanes > 32) max_lanes.reset();
  return link_facts{*lanes, max_lanes, generation_in(folder + "current_link_speed"),
                    generation_in(folder + "max_link_speed"), *rate};
}

facts read_facts(const gpu_facts& gpu, const std::string& root) {
  const auto allowed = cuferry::detail::process_cpus();
  const int quota = cuferry::detail::cgroup_quota(root);
  // /proc/meminfo ignores it.
  const auto memory_limit = static_cast<std::size_t>(cuferry::detail::cgroup_memory(root));
  return {gpu,
          read_link(gpu.pci_address, root),
          {allowed.count(), quota == INT_MAX ? std::nullopt : std::optional(quota),
           cuferry::detail::local_ranks(), cuferry::detail::cpu_budget(allowed, root)},
          read_numa(gpu.pci_address, allowed, root),
          read_huge_pages(root),
          std::min(read_available_bytes(), memory_limit)};
}

}  // namespace report
