// The demo for a machine without a GPU. It is linked to the CPU model of CUDA.

#include <cuferry/cuferry.hpp>

#include <cstdio>
#include <cstdlib>

#include "support/buffers.hpp"
#include "support/pattern.hpp"

int main() {  // NOLINT(bugprone-exception-escape)
  using namespace support;
  const auto host = pattern(1, 100_MiB);
  const buffer device(memory::device, host.size());
  auto upload = cuferry::copy_async(host, device, {});
  const bool right = holds_pattern(cuferry::to_host(device), 1);
  upload.wait();
  std::printf("On the CPU model of CUDA, not a GPU: 100 MiB went up and came back %s.\n",
              right ? "with every byte verified" : "WRONG");
  std::puts("The model says nothing about speed, so there are no rates.");
  return right ? EXIT_SUCCESS : EXIT_FAILURE;
}
