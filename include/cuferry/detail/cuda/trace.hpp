#pragma once

// Ranges for Nsight, in the NVTX domain "cuferry".

#include <cuferry/core/version.hpp>

// NVTX 3 refuses to share a translation unit with an older version.
#if __has_include(<nvtx3/nvToolsExt.h>) && !defined(CUFERRY_DISABLE_NVTX) && \
    !defined(NVTX_DISABLE) && (!defined(NVTX_VERSION) || NVTX_VERSION >= 3)
#define CUFERRY_NVTX
#include <nvtx3/nvToolsExt.h>
#endif

#include <array>
#include <cstdio>

CUFERRY_NAMESPACE_BEGIN
namespace detail {

/// A range on the calling thread, named as `printf` would. Without a profiler it costs a branch.
class trace_range {
 public:
  template <class... Values>
  CUFERRY_PER_BINARY explicit trace_range([[maybe_unused]] const char* format,
                                          [[maybe_unused]] Values... values) {
#ifdef CUFERRY_NVTX
    if (domain() == nullptr) return;
    std::array<char, 160> name;
    // NOLINTNEXTLINE(clang-diagnostic-format-nonliteral)
    std::snprintf(name.data(), name.size(), format, values...);
    pop_ = push(name.data());
#endif
  }

  trace_range(const trace_range&) = delete;
  trace_range& operator=(const trace_range&) = delete;

  ~trace_range() {
    if (pop_ != nullptr) pop_();
  }

 private:
  using closer = void (*)();

#ifdef CUFERRY_NVTX
  /// Null unless a profiler is attached.
  CUFERRY_PER_BINARY static nvtxDomainHandle_t domain() {
    static auto* const handle = nvtxDomainCreateA("cuferry");
    return handle;
  }

  CUFERRY_PER_BINARY CUFERRY_COLD static closer push(const char* name) {
    nvtxEventAttributes_t range{};
    range.version = NVTX_VERSION;
    range.size = sizeof range;
    range.messageType = NVTX_MESSAGE_TYPE_ASCII;
    range.message.ascii = name;
    nvtxDomainRangePushEx(domain(), &range);
    return [] { nvtxDomainRangePop(domain()); };
  }
#endif

  closer pop_ = nullptr;  // So that units which differ about NVTX can share the rest.
};

}  // namespace detail
CUFERRY_NAMESPACE_END
