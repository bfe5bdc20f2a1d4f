#include <catch2/catch_test_macros.hpp>

#include <filesystem>
#include <fstream>
#include <string>

#include "facts.hpp"
#include "support/files.hpp"

namespace {

struct fake_linux {
  void put(const std::string& file, const std::string& line) const {
    std::filesystem::create_directories((root / file).parent_path());
    std::ofstream(root / file) << line << '\n';
  }

  void put_gpu(const std::string& file, const std::string& line) const {
    put("sys/bus/pci/devices/0000:9b:00.0/" + file, line);
  }

  [[nodiscard]] report::facts read() const {
    report::gpu_facts gpu;
    gpu.pci_address = "0000:9b:00.0";
    return report::read_facts(gpu, root.path());
  }

  support::scratch_directory root;
};

}  // namespace

TEST_CASE_METHOD(fake_linux, "what Linux doesn't tell stays unknown") {
  put_gpu("numa_node", "-1");
  const auto machine = read();
  CHECK_FALSE((machine.link || machine.huge_pages || machine.cpus.quota));
  CHECK_FALSE((machine.numa.nodes || machine.numa.gpu_node || machine.numa.far_cpus));
  CHECK(machine.available_bytes > 0);
}

TEST_CASE_METHOD(fake_linux, "a link is read, but a placeholder isn't") {
  put_gpu("max_link_speed", "16.0 GT/s PCIe");
  put_gpu("current_link_speed", "2.5 GT/s PCIe");
  put_gpu("max_link_width", "16");
  put_gpu("current_link_width", "8");
  const auto link = [&] { return read().link.value_or(report::link_facts{}); };
  CHECK(link().lanes == 8);
  CHECK(link().max_lanes == 16);
  CHECK(link().generation == 1);
  CHECK(link().max_generation == 4);

  put_gpu("current_link_speed", "Unknown");
  put_gpu("max_link_width", "255");
  CHECK_FALSE((link().generation || link().max_lanes));
  put_gpu("max_link_speed", "2.5 GT/s PCIe");
  CHECK_FALSE(read().link);
}

TEST_CASE_METHOD(fake_linux, "allowed CPUs outside the GPU's node are far") {
  put_gpu("numa_node", "1");
  put("sys/devices/system/node/online", "0-1,4");
  put("sys/devices/system/node/node1/cpulist", "0,1-1023");
  CHECK(read().numa.nodes == 3);
  CHECK(read().numa.far_cpus == 0);
  put("sys/devices/system/node/node1/cpulist", "2000-2003");
  CHECK(read().numa.far_cpus == read().cpus.allowed);
}

TEST_CASE_METHOD(fake_linux, "the marked mode of huge pages is read") {
  put("sys/kernel/mm/transparent_hugepage/enabled", "always [madvise] never");
  CHECK(read().huge_pages == "madvise");
}

TEST_CASE_METHOD(fake_linux, "available memory is within the limits of every enclosing cgroup") {
  put("proc/self/cgroup", "0::/job/step");
  put("sys/fs/cgroup/job/step/memory.max", "max");
  put("sys/fs/cgroup/job/memory.max", "3000");
  CHECK(read().available_bytes == 3000);
  put("sys/fs/cgroup/memory.max", "2000");
  CHECK(read().available_bytes == 2000);
  put("proc/self/cgroup", "5:cpu:/other\n4:memory:/job");
  put("sys/fs/cgroup/memory/job/memory.limit_in_bytes", "1000");
  CHECK(read().available_bytes == 1000);
}
