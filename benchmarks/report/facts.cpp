#include "facts.hpp"

#include <cuferry/status.hpp>

#include <algorithm>
#include <array>
#include <cstdint>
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

cuferry_host_facts describe_host(const std::string& pci_address, const std::string& root) {
  cuferry_host_facts host{};
  cuferry::throw_on_error(
      cuferry_describe_host(pci_address.c_str(), root.c_str(), &host, sizeof host));
  return host;
}

numa_facts read_numa(const cuferry_host_facts& host, const std::string& root) {
  const std::string folder = root + "/sys/devices/system/node/";
  numa_facts numa;
  if (const auto nodes = list_in(folder + "online"); !nodes.empty()) {
    numa.nodes = static_cast<int>(nodes.size());
  }
  if (host.numa_node >= 0) numa.gpu_node = host.numa_node;
  if (host.near_cpus >= 0) numa.far_cpus = host.cpus - host.near_cpus;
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
  const double rate = describe_host(pci_address, root).link_rate;
  const auto lanes = first_in<int>(folder + "current_link_width");
  if (rate == 0 || !lanes) return std::nullopt;
  auto max_lanes = first_in<int>(folder + "max_link_width");
  // Linux gives 255 for a width that it doesn't know.
  if (max_lanes < *lanes || max_lanes > 32) max_lanes.reset();
  return link_facts{*lanes, max_lanes, generation_in(folder + "current_link_speed"),
                    generation_in(folder + "max_link_speed"), rate};
}

facts read_facts(const gpu_facts& gpu, const std::string& root) {
  const cuferry_host_facts host = describe_host(gpu.pci_address, root);
  // /proc/meminfo ignores it.
  const std::size_t memory_limit = host.memory_limit != 0 ? host.memory_limit : SIZE_MAX;
  return {gpu,
          read_link(gpu.pci_address, root),
          {host.cpus, host.cpu_quota != 0 ? std::optional(host.cpu_quota) : std::nullopt,
           host.local_ranks, host.cpu_budget},
          read_numa(host, root),
          read_huge_pages(root),
          std::min(read_available_bytes(), memory_limit)};
}

}  // namespace report
