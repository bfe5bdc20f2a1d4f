#pragma once

// What the machine says of itself. An empty optional is something that it doesn't tell.

#include <cstddef>
#include <optional>
#include <string>

namespace report {

struct gpu_facts {
  int device = 0;
  std::string name;
  std::string pci_address;  ///< As Linux spells it: "0000:9b:00.0".
  int driver_version = 0;   ///< The newest CUDA that it serves: 13000 for 13.0.
  int copy_engines = 0;
  bool shares_host_memory = false;
  std::size_t free_bytes = 0;
};

struct link_facts {
  int lanes = 0;
  std::optional<int> max_lanes;
  std::optional<int> generation;  ///< It drops while the GPU idles.
  std::optional<int> max_generation;
  double expected_rate = 0;  ///< Bytes a second, over `lanes` at `max_generation`.
};

struct cpu_facts {
  int allowed = 1;
  std::optional<int> quota;
  int local_ranks = 1;
  int budget = 1;  ///< What cuferry makes of the other three.
};

struct numa_facts {
  std::optional<int> nodes;
  std::optional<int> gpu_node;
  std::optional<int> far_cpus;  ///< Those of the allowed CPUs that are on other nodes.
};

struct facts {
  gpu_facts gpu;
  std::optional<link_facts> link;
  cpu_facts cpus;
  numa_facts numa;
  std::optional<std::string> huge_pages;  ///< "always", "madvise" or "never".
  std::size_t available_bytes = 0;        ///< Host memory, within the cgroup's limit.
};

/// Asks Linux about a link, in the file system under `root`. A placeholder counts as no answer.
std::optional<link_facts> read_link(const std::string& pci_address, const std::string& root = "");

/// Asks Linux about the machine around `gpu`, likewise.
facts read_facts(const gpu_facts& gpu, const std::string& root = "");

}  // namespace report
