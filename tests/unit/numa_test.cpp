#include <cuferry/detail/pinned/numa.hpp>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include <sched.h>
#include <sys/mman.h>

#include <atomic>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <string>

#include "support/files.hpp"

using namespace cuferry::detail;

namespace {

/// No machine has this node, so `mbind` refuses it everywhere.
constexpr int refused_node = 1000;

void list_node_cpus(const support::scratch_directory& root, const std::string& list) {
  const auto folder = root / ("sys/devices/system/node/node" + std::to_string(refused_node));
  std::filesystem::create_directories(folder);
  std::ofstream(folder / "cpulist") << list << '\n';
}

/// Protects some huge pages, and notes which CPUs the first thread to touch each one may use.
class first_touch_watch {
 public:
  first_touch_watch(std::byte* data, std::size_t bytes, const cpu_set& cpus) {
    expected = cpus;
    as_expected = 0;
    struct sigaction action{};
    action.sa_flags = SA_SIGINFO;
    action.sa_sigaction = [](int, siginfo_t* fault, void*) {
      const cpu_set allowed = cpu_set::of_thread(0);
      if (allowed == expected) ++as_expected;
      ::mprotect(fault->si_addr, huge_page, PROT_READ | PROT_WRITE);
    };
    ::sigaction(SIGSEGV, &action, &usual_);
    ::mprotect(data, bytes, PROT_NONE);
  }

  first_touch_watch(const first_touch_watch&) = delete;
  first_touch_watch& operator=(const first_touch_watch&) = delete;
  ~first_touch_watch() { ::sigaction(SIGSEGV, &usual_, nullptr); }

  static inline cpu_set expected{};
  static inline std::atomic<std::size_t> as_expected{0};

 private:
  struct sigaction usual_{};
};

}  // namespace

TEST_CASE("a NUMA node's CPUs are read from its list") {
  const support::scratch_directory root;
  const auto count_in = [&](const std::string& list) {
    list_node_cpus(root, list);
    const cpu_set cpus = cpus_of_numa_node(refused_node, root.path());
    return cpus.count();
  };
  CHECK(count_in("") == 0);
  CHECK(count_in("8188-99999999999") == 4);
  CHECK(count_in("0-3,8,64-65") == 7);
  const cpu_set cpus = cpus_of_numa_node(refused_node, root.path());
  CHECK((cpus.contains(3) && !cpus.contains(4) && cpus.contains(65)));
}

TEST_CASE("where mbind is refused, only threads on the node touch new memory") {
  const std::size_t pages = GENERATE(1U, 8U);
  const cpu_set before = cpu_set::of_thread(0);
  std::size_t last = cpu_set::capacity - 1;
  while (!before.contains(last)) --last;
  const support::scratch_directory root;
  list_node_cpus(root, std::to_string(last));

  const mapping memory = map_pages(pages * huge_page);
  {
    const first_touch_watch watch(memory.get(), pages * huge_page,
                                  cpus_of_numa_node(refused_node, root.path()));
    populate_on_numa_node(memory.get(), pages * huge_page, refused_node, root.path());
  }
  CHECK(first_touch_watch::as_expected == pages);
  const cpu_set after = cpu_set::of_thread(0);
  CHECK(before == after);
}

TEST_CASE("memory is populated even if no thread can run on its node") {
  const support::scratch_directory root;
  list_node_cpus(root, GENERATE("", "1023"));
  const mapping memory = map_pages(4 * mib);
  populate_on_numa_node(memory.get(), 4 * mib, refused_node, root.path());
  CHECK_FALSE(looks_untouched(memory.get(), 4 * mib));
}
