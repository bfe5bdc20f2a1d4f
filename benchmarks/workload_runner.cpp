// Runs the workloads that cuferry_benchmarks sends it; see runners.hpp. Its argument is a role:
//
//   (none)   only run the workloads
//   openmp   first run an OpenMP region, as a program does that OpenMP binds to its CPUs
//   nice     first make the process's first cuferry call, on a thread at nice 19
//   compute  run no workload, and keep every SM of the GPU busy instead

#include <cuferry/memcpy.hpp>

#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <future>
#include <stdexcept>
#include <string_view>

#include "busy_cpus.hpp"
#include "runners.hpp"
#include "support/pattern.hpp"
#include "traffic.hpp"

namespace {

using namespace bench;
using namespace support;

void copy_at_lowest_priority() {
  const buffer host(memory::pageable, 64_MiB);
  const buffer device(memory::device, host.size());
  fill_pattern(host, 1);
  std::async(std::launch::async, [&] {
    // On Linux, this changes only the calling thread.
    if (::setpriority(PRIO_PROCESS, 0, 19) != 0) throw std::runtime_error("setpriority failed");
    cuferry::memcpy(device.data(), host.data(), host.size());
  }).get();
}

void compute_until_dismissed() {
  const stream compute;
  load kernels([&] { keep_sms_busy(compute); });
  send_answer(STDIN_FILENO, {});
  receive_request(STDIN_FILENO);
  kernels.stop();
}

samples answer(const request& message) {
  const matchup sides = in_this_process(message.work);
  if (message.wanted == request::action::run_ours) return sides.ours(message.seconds);
  if (message.wanted == request::action::run_raw) return sides.raw(message.seconds);
  sides.verify();
  return {};
}

void serve_requests() {
  prepare_copies(256_MiB);
  send_answer(STDIN_FILENO, {});
  while (const auto message = receive_request(STDIN_FILENO)) {
    send_answer(STDIN_FILENO, answer(*message));
  }
}

}  // namespace

int main(int argc, char** argv) try {
  // A parent that died before this line has closed the socket, which ends this process too.
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  const std::string_view role = argc > 1 ? argv[1] : "";
  if (role == "openmp") run_openmp_region();
  if (role == "nice") copy_at_lowest_priority();
  role == "compute" ? compute_until_dismissed() : serve_requests();
  return EXIT_SUCCESS;
} catch (const std::exception& failure) {
  std::fprintf(stderr, "workload_runner: %s\n", failure.what());
  return EXIT_FAILURE;
}
