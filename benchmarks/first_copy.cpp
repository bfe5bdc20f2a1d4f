// Prints the seconds that a process's first copy takes, by "cuferry" or by "raw".

#include <cuferry/memcpy.hpp>

#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "harness.hpp"
#include "support/buffers.hpp"
#include "support/pattern.hpp"

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  using namespace support;
  const bool raw = argc > 1 && argv[1] == std::string_view("raw");
  const buffer device(memory::device, 1_GiB);
  const buffer host(memory::pageable, device.size());
  fill_pattern(host, 1);
  const double seconds = bench::seconds_of([&] {
    if (raw) {
      cuda_try(cudaMemcpy(device.data(), host.data(), host.size(), cudaMemcpyHostToDevice));
      cuda_try(cudaStreamSynchronize(nullptr));
    } else {
      cuferry::memcpy(device.data(), host.data(), host.size());
    }
  });
  fill_pattern(host, 2);
  cuda_try(cudaMemcpy(host.data(), device.data(), host.size(), cudaMemcpyDeviceToHost));
  if (!holds_pattern(host, 1)) return EXIT_FAILURE;
  std::printf("%.9f\n", seconds);
}
