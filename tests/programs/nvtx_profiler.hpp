#pragma once

#include <cstdint>
#include <string>

/// The domains and ranges that the stand-in profiler has been shown.
std::string& profiler_log();

/// Its entry point, which NVTX finds by this name.
// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int InitializeInjectionNvtx2(const void* (*exports)(std::uint32_t));
