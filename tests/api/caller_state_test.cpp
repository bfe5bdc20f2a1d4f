// What belongs to the calling program stays as it was.

#include <cuferry/detail/cuda/context.hpp>

#include <sched.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "testing.hpp"

namespace {

/// The kernel's flags for the mapping that holds `pointer`.
std::string mapping_flags(const void* pointer) {
  const auto address = reinterpret_cast<std::uintptr_t>(pointer);
  std::ifstream maps("/proc/self/smaps");
  bool inside = false;
  for (std::string line; std::getline(maps, line);) {
    std::istringstream words(line);
    std::uintptr_t begin = 0;
    std::uintptr_t end = 0;
    char dash = 0;
    if (words >> std::hex >> begin >> dash >> end && dash == '-') {
      inside = begin <= address && address < end;
    }
    if (inside && line.rfind("VmFlags:", 0) == 0) return line;
  }
  return {};
}

}  // namespace

TEST_CASE("the caller's last error, capture mode, affinity and signal mask are unchanged") {
  const auto affinity = [] {
    cpu_set_t cpus{};
    ::sched_getaffinity(0, sizeof cpus, &cpus);
    return CPU_COUNT(&cpus);
  };
  const int cpus = affinity();
  REQUIRE(cudaSetDevice(99) == cudaErrorInvalidDevice);
  CHECK(round_trips(form::async, 4_MiB, cuferry::policy().with(test_engine())));

  CHECK(cudaGetLastError() == cudaErrorInvalidDevice);
  CHECK(affinity() == cpus);
  auto mode = cudaStreamCaptureModeGlobal;
  cuda_try(cudaThreadExchangeStreamCaptureMode(&mode));
  CHECK(mode == cudaStreamCaptureModeGlobal);
  sigset_t blocked;
  ::pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
  CHECK(::sigismember(&blocked, SIGINT) == 0);
}

TEST_CASE("a thread that never called CUDA can copy, and is left without a context") {
  const auto host = pattern(1, 4_MiB);
  const buffer device(memory::device, host.size());
  const stream own;
  cudaStream_t where = GENERATE(false, true) ? own.get() : nullptr;
  CHECK(all_threads(1, [&](std::size_t) {
    cuferry::memcpy(device.data(), host.data(), 100, where);
    cuferry::copy_async(host, device, where).wait();
    return !cuferry::detail::context::current();
  }));
  CHECK(holds_pattern(contents(device), 1));
}

TEST_CASE("a destination is advised only when the policy says so") {
  if (!std::filesystem::exists("/sys/kernel/mm/transparent_hugepage")) return;
  const buffer device = device_pattern(1, 8_MiB);
  const buffer host(memory::pageable, device.size());
  cuferry::copy(device, host);
  CHECK_THAT(mapping_flags(host.data() + 4_MiB), !ContainsSubstring(" hg"));
  cuferry::copy(device, host, cuferry::policy().huge_pages());
  CHECK_THAT(mapping_flags(host.data() + 4_MiB), ContainsSubstring(" hg"));
}
