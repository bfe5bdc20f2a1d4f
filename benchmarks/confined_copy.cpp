// Joins the cgroup that its argument names, and prints how many times as fast as cudaMemcpy cuferry
// is there: up and down, with 12 MB every 10 ms and then with no pause.

#include <cuferry/memcpy.hpp>

#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <string>
#include <thread>

#include "harness.hpp"
#include "support/buffers.hpp"
#include "support/pattern.hpp"
#include "support/streams.hpp"

namespace {

using namespace support;

constexpr std::size_t bytes = 12'000'000;
constexpr std::size_t copies = 30;

/// The total, not a median, so that a throttled copy counts.
template <class Copy>
double time_in(const buffer& host, std::chrono::milliseconds pause, const Copy& once) {
  double total = 0;
  for (std::size_t i = 0; i < (pause > 0ms ? copies : 5 * copies); ++i) {
    std::this_thread::sleep_for(pause);
    total += bench::seconds_of([&] { once(host.data() + i % copies * bytes); });
  }
  return total;
}

void copy(bool is_raw, void* dst, const void* src) {
  if (is_raw) {
    cuda_try(cudaMemcpy(dst, src, bytes, cudaMemcpyDefault));
    cuda_try(cudaStreamSynchronize(nullptr));
  } else {
    cuferry::memcpy(dst, src, bytes);
  }
}

double gain(const buffer& host, const buffer& device, std::chrono::milliseconds pause, bool up) {
  double ours = 0;
  double raw = 0;
  // In an order that cancels a drift.
  for (const bool is_raw : {true, false, false, true, false, true, true, false}) {
    (is_raw ? raw : ours) += time_in(host, pause, [&](std::byte* at) {
      copy(is_raw, up ? device.data() : at, up ? at : device.data());
    });
  }
  return raw / ours;
}

}  // namespace

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  if (argc != 2) return EXIT_FAILURE;
  if (!(std::ofstream(std::string(argv[1]) + "/cgroup.procs") << ::getpid() << std::flush)) {
    return EXIT_FAILURE;
  }
  const buffer host(memory::pageable, copies * bytes);
  const buffer device(memory::device, bytes);
  fill_pattern(host, 1);
  cuferry::default_engine().prepare();
  for (const auto pause : {10ms, 0ms}) {
    for (const bool up : {true, false}) std::printf("%f\n", gain(host, device, pause, up));
  }
  cuferry::memcpy(host.data(), device_pattern(2, bytes).data(), bytes);
  return holds_pattern(host.data(), bytes, 2) ? EXIT_SUCCESS : EXIT_FAILURE;
}
