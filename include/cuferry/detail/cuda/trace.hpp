#pragma once

// Ranges for Nsight, in the NVTX domain "cuferry".

#include <cuferry/detail/common/macros.hpp>
#include <cuferry/detail/cuda/nvtx_profiler.hpp>

#include <array>
#include <cstdio>

CUFERRY_DETAIL_BEGIN

/// Shows its own lifetime as a range on the calling thread in a profiler. The name is formatted as
/// by `printf`. Without a profiler, the cost is one branch.
class trace_range {
 public:
  template <class... Values>
  explicit trace_range([[maybe_unused]] const char* format, [[maybe_unused]] Values... values) {
#if !defined(CUFERRY_DISABLE_NVTX) && !defined(NVTX_DISABLE)
    const nvtx::profiler& profiler = attached_profiler();
    if (profiler.domain == nullptr) return;
    std::array<char, 160> name;
    // NOLINTNEXTLINE(clang-diagnostic-format-nonliteral)
    std::snprintf(name.data(), name.size(), format, values...);
    nvtx::event_attributes range;
    range.message = name.data();
    profiler.push(profiler.domain, &range);
    shown_in_ = &profiler;
#endif
  }

  trace_range(const trace_range&) = delete;
  trace_range& operator=(const trace_range&) = delete;

  ~trace_range() {
    if (shown_in_ != nullptr) shown_in_->pop(shown_in_->domain);
  }

 private:
  static const nvtx::profiler& attached_profiler() {
    static const nvtx::profiler profiler = nvtx::attach_profiler("cuferry");
    return profiler;
  }

  const nvtx::profiler* shown_in_ = nullptr;
};

CUFERRY_DETAIL_END
