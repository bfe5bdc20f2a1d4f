// Stands in for a profiler. It uses NVTX's own headers, so it also checks cuferry's copy of their
// binary interface.

#include "nvtx_profiler.hpp"

#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>

#include <array>
#include <utility>

namespace {

nvtxDomainHandle_t create_domain(const char* name) {
  profiler_log() += std::string(name) + ":";
  return reinterpret_cast<nvtxDomainHandle_t>(&profiler_log());
}

int push(nvtxDomainHandle_t, const nvtxEventAttributes_t* range) {
  const bool well_formed = range->version == NVTX_VERSION && range->size == sizeof *range &&
                           range->messageType == NVTX_MESSAGE_TYPE_ASCII;
  profiler_log() += std::string("[") + (well_formed ? range->message.ascii : "?");
  return 0;
}

int pop(nvtxDomainHandle_t) {
  profiler_log() += "]";
  return 0;
}

}  // namespace

std::string& profiler_log() {
  static std::string log;
  return log;
}

int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t exports) {
  const auto* const versions =
      static_cast<const NvtxExportTableVersionInfo*>(exports(NVTX_ETID_VERSIONINFO));
  const auto* const callbacks =
      static_cast<const NvtxExportTableCallbacks*>(exports(NVTX_ETID_CALLBACKS));
  if (versions->struct_size != sizeof *versions || versions->version != NVTX_VERSION) return 0;
  if (callbacks->struct_size != sizeof *callbacks) return 0;
  versions->SetInjectionNvtxVersion(NVTX_VERSION);

  // A real profiler fills in every module.
  const std::array<std::pair<NvtxCallbackModule, unsigned>, 6> modules{
      {{NVTX_CB_MODULE_CORE, NVTX_CBID_CORE_SIZE},
       {NVTX_CB_MODULE_CUDA, NVTX_CBID_CUDA_SIZE},
       {NVTX_CB_MODULE_OPENCL, NVTX_CBID_OPENCL_SIZE},
       {NVTX_CB_MODULE_CUDART, NVTX_CBID_CUDART_SIZE},
       {NVTX_CB_MODULE_SYNC, NVTX_CBID_SYNC_SIZE},
       {NVTX_CB_MODULE_CORE2, NVTX_CBID_CORE2_SIZE}}};
  NvtxFunctionTable table = nullptr;
  for (const auto& [module, expected] : modules) {
    unsigned size = 0;
    if (callbacks->GetModuleFunctionTable(module, &table, &size) == 0 || size != expected) return 0;
    for (unsigned i = 1; i < size; ++i) *table[i] = nullptr;
  }
  if (table == nullptr) return 0;
  *table[NVTX_CBID_CORE2_DomainCreateA] = reinterpret_cast<NvtxFunctionPointer>(create_domain);
  *table[NVTX_CBID_CORE2_DomainRangePushEx] = reinterpret_cast<NvtxFunctionPointer>(push);
  *table[NVTX_CBID_CORE2_DomainRangePop] = reinterpret_cast<NvtxFunctionPointer>(pop);
  return 1;
}
