// Stands in for a profiler, and checks the ranges that a transfer shows it.

#include <cuferry/cuferry.hpp>

#include <nvtx3/nvToolsExt.h>

#include <cstdio>
#include <cstdlib>
#include <string>

#include "support/buffers.hpp"
#include "support/pattern.hpp"

namespace {

using namespace support;

std::string seen;

nvtxDomainHandle_t create_domain(const char* name) {
  seen += std::string(name) + ":";
  return reinterpret_cast<nvtxDomainHandle_t>(&seen);
}

int push(nvtxDomainHandle_t, const nvtxEventAttributes_t* range) {
  seen += std::string("[") + range->message.ascii;
  return 0;
}

int pop(nvtxDomainHandle_t) {
  seen += "]";
  return 0;
}

int attach(NvtxGetExportTableFunc_t exports) {
  NvtxFunctionTable table = nullptr;
  unsigned size = 0;
  static_cast<const NvtxExportTableCallbacks*>(exports(NVTX_ETID_CALLBACKS))
      ->GetModuleFunctionTable(NVTX_CB_MODULE_CORE2, &table, &size);
  *table[NVTX_CBID_CORE2_DomainCreateA] = reinterpret_cast<NvtxFunctionPointer>(create_domain);
  *table[NVTX_CBID_CORE2_DomainRangePushEx] = reinterpret_cast<NvtxFunctionPointer>(push);
  *table[NVTX_CBID_CORE2_DomainRangePop] = reinterpret_cast<NvtxFunctionPointer>(pop);
  return 1;
}

}  // namespace

int main() {  // NOLINT(bugprone-exception-escape)
  InitializeInjectionNvtx2_fnptr = attach;
  const buffer device(memory::device, 1_MiB);
  const auto host = pattern(1, device.size());
  cuferry::copy_async(host, device, cuferry::policy().labelled("100% of the weights")).wait();
  try {
    cuferry::memcpy(nullptr, host.data(), 1);
  } catch (const cuferry::error&) {
    seen += "!";
  }
  std::puts(seen.c_str());
  return seen == "cuferry:[copy_async: 100% of the weights[upload of 1048576 bytes, staged by DMA]]"
                 "[wait][memcpy]!"
             ? EXIT_SUCCESS
             : EXIT_FAILURE;
}
