// Checks the ranges that a transfer shows a profiler. With the argument "linked", the profiler is
// one that is linked into the program. Otherwise the environment names it, as under Nsight.

#include <cuferry/cuferry.hpp>

#ifdef NVTX_VERSION
#error "cuferry must leave the choice between NVTX 2 and NVTX 3 to the program"
#endif

#include <nvtx3/nvToolsExt.h>

#include <cstdio>
#include <cstdlib>
#include <string>

#include "nvtx_profiler.hpp"
#include "support/buffers.hpp"
#include "support/pattern.hpp"

using namespace support;

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  if (argc > 1 && std::string(argv[1]) == "linked") {
    InitializeInjectionNvtx2_fnptr = InitializeInjectionNvtx2;
  }
  std::string& seen = profiler_log();
  const buffer device(memory::device, 1_MiB);
  const auto host = pattern(1, device.size());
  cuferry::copy_async(host, device, cuferry::policy().labelled("100% of the weights")).wait();
  try {
    cuferry::memcpy(nullptr, host.data(), 1);
  } catch (const cuferry::error&) {
    seen += "!";
  }
  // The program's own NVTX attaches too, and takes nothing from cuferry's.
  nvtxDomainCreateA("own");
  std::puts(seen.c_str());
  return seen == "cuferry:[copy_async: 100% of the weights[upload of 1048576 bytes, staged by DMA]]"
                 "[wait][memcpy]!own:"
             ? EXIT_SUCCESS
             : EXIT_FAILURE;
}
