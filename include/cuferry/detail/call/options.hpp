#pragma once

#include <cuferry/route.hpp>

#include <cuda.h>

#include <memory>

CUFERRY_NAMESPACE_BEGIN
namespace detail {

class engine_state;

/// What a `policy` holds.
struct call_options {
  CUstream stream = CU_STREAM_LEGACY;    ///< Never null.
  std::shared_ptr<engine_state> engine;  ///< Null for the default engine.
  route wanted = route::automatic;
  priority urgency = priority::normal;
  bool huge_pages = false;
  bool timed = false;
  bool read_now = false;
  bool load_kernels = false;
  const char* label = nullptr;
};

enum class mode {
  blocking,
  async,
  /// One step of a blocking call that has waited for its stream. It gives a handle, but must never
  /// depend on a free SM.
  step,
};

}  // namespace detail
CUFERRY_NAMESPACE_END
