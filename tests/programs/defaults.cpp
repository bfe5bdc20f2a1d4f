// What a process's default engines get, in the case that its argument names. It passes if it exits
// with status 0.

#include <cuferry/cuferry.hpp>
#include <cuferry/detail/common/tuning.hpp>
#include <cuferry/detail/machine/cpu_budget.hpp>

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>
#include <thread>
#include <vector>

#include "support/buffers.hpp"
#include "support/pattern.hpp"
#include "support/streams.hpp"

namespace {

using namespace support;
using cuferry::detail::cpu_set;

std::vector<pid_t> workers() {
  std::vector<pid_t> found;
  for (const auto& thread : std::filesystem::directory_iterator("/proc/self/task")) {
    std::string name;
    std::ifstream(thread.path() / "comm") >> name;
    if (name == "cuferry") found.push_back(std::stoi(thread.path().filename()));
  }
  return found;
}

/// Whether there come to be workers, of which `suits` holds for all.
template <class Suits>
bool all_workers_soon(const Suits& suits) {
  for (int look = 0; look < 1000; ++look, std::this_thread::sleep_for(10ms)) {
    const auto found = workers();
    if (!found.empty() && std::all_of(found.begin(), found.end(), suits)) return true;
  }
  return false;
}

/// On a busy stream, a copy always needs the workers.
bool staged_copy_arrives() {
  const buffer device = device_pattern(1, 4_MiB);
  std::vector<std::byte> host(device.size());
  const held_stream delayed(200ms);
  cuferry::copy_async(device, host, delayed).wait();
  return holds_pattern(host, 1);
}

bool takes_the_settings() {
  cuferry::config settings;
  settings.workers = 2;
  settings.low_latency = true;
  cuferry::set_default_config(settings);
  const buffer device(memory::device, 64_KiB);
  cuferry::copy(pattern(1, device.size()), device);
  const cuferry::statistics stats = cuferry::default_engine().stats();
  try {
    cuferry::set_default_config({});
  } catch (const cuferry::error& late) {
    return late.code() == std::errc::operation_not_permitted && stats.workers == 2 &&
           stats.staged_copies == 1 && holds_pattern(contents(device), 1);
  }
  return false;
}

bool sheds_the_first_callers_priority() {
  // Without this right, a thread can't raise its priority again.
  constexpr uid_t nobody = 65534;
  static_cast<void>(buffer(memory::device, 1));
  if (::getuid() == 0 && ::setuid(nobody) != 0) return false;
  bool arrived = false;
  std::thread([&] {
    cuda_try(cudaSetDevice(0));
    ::setpriority(PRIO_PROCESS, 0, 19);
    arrived = staged_copy_arrives();
  }).join();
  const int usual = ::getpriority(PRIO_PROCESS, 0);
  return arrived && staged_copy_arrives() && all_workers_soon([&](pid_t worker) {
           return ::getpriority(PRIO_PROCESS, static_cast<id_t>(worker)) == usual;
         });
}

/// OpenMP has bound this thread to one of the CPUs that the parent has.
bool keeps_the_cpus_under_openmp() {
  const cpu_set all = cpu_set::of_thread(::getppid());
  const bool bound = cpu_set::of_thread(0).count() == 1;
  const bool found = cuferry::detail::process_cpus() == all;
  int threads = 0;
#pragma omp parallel reduction(+ : threads)
  ++threads;
  // On crowded CPUs a worker keeps to a share of them, which is not this thread's.
  const auto is_free = [](pid_t worker) {
    return !(cpu_set::of_thread(worker) == cpu_set::of_thread(0));
  };
  return bound && found && threads > 0 && staged_copy_arrives() && all_workers_soon(is_free);
}

/// As `taskset -a` would.
bool follows_a_later_binding() {
  if (!staged_copy_arrives()) return false;
  cpu_set_t one{};
  CPU_SET(static_cast<std::size_t>(::sched_getcpu()), &one);
  for (const auto& thread : std::filesystem::directory_iterator("/proc/self/task")) {
    ::sched_setaffinity(std::stoi(thread.path().filename()), sizeof one, &one);
  }
  std::this_thread::sleep_for(cuferry::detail::tuning::cpu_budget_lifetime);
  const buffer device(memory::device, 16_MiB);
  const auto host = pattern(1, device.size());
  return !cuferry::explain(device.data(), host.data(), host.size()).staged &&
         staged_copy_arrives() && cuferry::default_engine().stats().workers == 1;
}

}  // namespace

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  if (!has_gpu()) return exit_code_without_gpu();
  const std::string way = argc > 1 ? argv[1] : "";
  const bool well = (way == "settings" && takes_the_settings()) ||
                    (way == "priority" && sheds_the_first_callers_priority()) ||
                    (way == "openmp" && keeps_the_cpus_under_openmp()) ||
                    (way == "binding" && follows_a_later_binding());
  return well ? EXIT_SUCCESS : EXIT_FAILURE;
}
