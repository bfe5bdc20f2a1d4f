#include <cuferry/detail/machine/cpu_budget.hpp>
#include <cuferry/detail/machine/memory_budget.hpp>
#include <cuferry/detail/machine/pci.hpp>
#include <cuferry/detail/os/pages.hpp>
#include <cuferry/detail/pinned/numa.hpp>

#include <catch2/catch_test_macros.hpp>

#include <climits>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>

using namespace cuferry::detail;

namespace {

/// A folder that stands in for the root of the file system.
class fake_root {
 public:
  fake_root() { REQUIRE(::mkdtemp(path_.data()) != nullptr); }
  fake_root(const fake_root&) = delete;
  fake_root& operator=(const fake_root&) = delete;
  ~fake_root() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  void write(const std::string& file, const std::string& text) const {
    std::filesystem::create_directories(std::filesystem::path(path_ + file).parent_path());
    std::ofstream(path_ + file) << text;
  }

  [[nodiscard]] const std::string& path() const { return path_; }

 private:
  std::string path_ = std::filesystem::temp_directory_path() / "cuferry-XXXXXX";
};

}  // namespace

TEST_CASE("the tightest cgroup v2 quota on the way to the root counts") {
  const fake_root root;
  CHECK(cgroup_quota(root.path()) == INT_MAX);
  root.write("/proc/self/cgroup", "0::/pod/container\n");
  root.write("/sys/fs/cgroup/pod/container/cpu.max", "max 100000\n");
  CHECK(cgroup_quota(root.path()) == INT_MAX);
  root.write("/sys/fs/cgroup/pod/cpu.max", "250000 100000\n");
  CHECK(cgroup_quota(root.path()) == 2);
  root.write("/sys/fs/cgroup/cpu.max", "50000 100000\n");
  CHECK(cgroup_quota(root.path()) == 1);
  CHECK(cpu_budget(process_cpus(), root.path()) == 1);
}

TEST_CASE("a cgroup v1 quota is found, also where the path is the host's") {
  const fake_root root;
  root.write("/proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/docker/abc\n");
  root.write("/sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  root.write("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
  CHECK(cgroup_quota(root.path()) == INT_MAX);
  root.write("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "300000\n");
  CHECK(cgroup_quota(root.path()) == 3);
}

TEST_CASE("the tightest memory limit counts, in either version") {
  const fake_root root;
  root.write("/proc/self/cgroup", "0::/pod\n");
  root.write("/sys/fs/cgroup/pod/memory.max", "max\n");
  CHECK(cgroup_memory(root.path()) == LLONG_MAX);
  root.write("/sys/fs/cgroup/memory.max", "8589934592\n");
  CHECK(cgroup_memory(root.path()) == 8589934592);
  root.write("/proc/self/cgroup", "3:memory:/job\n");
  root.write("/sys/fs/cgroup/memory/job/memory.limit_in_bytes", "1000\n");
  CHECK(cgroup_memory(root.path()) == 1000);
}

TEST_CASE(
    "the page cache has room for what is free or inactive, on the machine and in the cgroup") {
  const fake_root root;
  root.write("/proc/meminfo",
             "MemTotal: 900 kB\nMemFree:  100 kB\nActive(file): 7 kB\nInactive(file): 20 kB\n");
  CHECK(room_in_page_cache(root.path()) == 120 * kib);
  root.write("/proc/self/cgroup", "0::/\n");
  root.write("/sys/fs/cgroup/memory.max", "50000\n");
  root.write("/sys/fs/cgroup/memory.current", "45000\n");
  root.write("/sys/fs/cgroup/memory.stat", "anon 1\nactive_file 2\ninactive_file 3000\n");
  CHECK(room_in_page_cache(root.path()) == 8000);
}

TEST_CASE("ranks on one node split the CPUs") {
  // NOLINTBEGIN(concurrency-mt-unsafe)
  const fake_root root;
  root.write("/proc/self/cgroup", "0::/\n");
  root.write("/sys/fs/cgroup/cpu.max", "800000 100000\n");
  const int alone = cpu_budget(process_cpus(), root.path());
  ::setenv("LOCAL_WORLD_SIZE", "8", 1);
  CHECK(cpu_budget(process_cpus(), root.path()) == 1);
  ::setenv("LOCAL_WORLD_SIZE", "nonsense", 1);
  CHECK(cpu_budget(process_cpus(), root.path()) == alone);
  ::unsetenv("LOCAL_WORLD_SIZE");
  // NOLINTEND(concurrency-mt-unsafe)
}

TEST_CASE("ranks on one node share out the memory, within the cgroup's limit") {
  // NOLINTBEGIN(concurrency-mt-unsafe)
  const fake_root root;
  root.write("/proc/self/cgroup", "0::/\n");
  root.write("/sys/fs/cgroup/memory.max", std::to_string(1024 * mib));
  CHECK(default_pool_capacity(root.path()) == 256 * mib);
  CHECK(default_file_buffer_bytes(root.path()) == 256 * mib);
  ::setenv("LOCAL_WORLD_SIZE", "8", 1);
  CHECK(default_pool_capacity(root.path()) == 64 * mib);
  CHECK(default_file_buffer_bytes(root.path()) == 32 * mib);
  ::unsetenv("LOCAL_WORLD_SIZE");
  // NOLINTEND(concurrency-mt-unsafe)
}

TEST_CASE("a GPU's NUMA node and link are read from its PCI address") {
  const fake_root root;
  const std::string folder = "/sys/bus/pci/devices/0000:9b:00.0/";
  const pci_device gpu("0000:9B:00.0", root.path());
  CHECK(gpu.numa_node() == -1);
  CHECK_FALSE(gpu.link_rate());
  root.write(folder + "numa_node", "1\n");
  root.write(folder + "max_link_speed", "16.0 GT/s PCIe\n");
  root.write(folder + "current_link_width", "8\n");
  CHECK(gpu.numa_node() == 1);
  CHECK(static_cast<int>(gpu.link_rate().value_or(0) / 1e9) == 13);
}

TEST_CASE("memory works whether or not its NUMA node can be had") {
  for (const int node : {-1, 1000, 100000, 0}) {
    const mapping pages = map_pages(4 * mib);
    prefer_numa_node(pages.get(), 4 * mib, node);
    populate_in_parallel(pages.get(), 4 * mib);
    CHECK_FALSE(looks_untouched(pages.get(), 4 * mib));

    // Containers often forbid the NUMA calls, and some kernels lack them.
    constexpr long of_address = 2;
    int policy = 0;
    if (::syscall(SYS_get_mempolicy, &policy, nullptr, 0L, pages.get(), of_address) == 0) {
      CHECK((policy == 1) == (node == 0));
    }
  }
}

TEST_CASE("untouched memory is recognised, and populating it keeps its contents") {
  const mapping pages = map_pages(64 * mib);
  pages.get()[5] = std::byte{7};
  CHECK(looks_untouched(pages.get() + 16, 64 * mib - 16));
  populate(pages.get() + 3, mib);
  CHECK(pages.get()[5] == std::byte{7});
}

TEST_CASE("untouched pages of a file are told from the process's own") {
  const int file = ::memfd_create("pages", MFD_CLOEXEC);
  REQUIRE(::ftruncate(file, 1) == 0);
  const mapping shared(
      static_cast<std::byte*>(::mmap(nullptr, 1, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0)),
      unmap{1});
  ::close(file);
  CHECK(is_file_page(shared.get()));
  CHECK_FALSE(is_file_page(map_pages(1).get()));
  CHECK_FALSE(is_file_page(map_pages(4 * huge_page).get()));
}
