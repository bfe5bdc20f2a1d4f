#pragma once

#include <cuferry/detail/common/copy_types.hpp>
#include <cuferry/route.hpp>

#include <cuda.h>

CUFERRY_DETAIL_BEGIN

class engine_state;

enum class call_mode {
  blocking,
  async,
  /// One step of a blocking call that has already waited for its stream, such as the copy of one
  /// slot of a file. A step returns a `completion` as an `_async` call does, but like a blocking
  /// call it must never depend on a free SM.
  step,
};

/// What the caller has asked for, apart from the memory to copy.
struct call_options {
  const char* name = "";  ///< The name of the public call, for error messages.
  call_mode mode = call_mode::blocking;
  CUstream stream = CU_STREAM_LEGACY;  ///< Never null.
  /// Null for the default engine. The caller keeps it alive during the call.
  engine_state* engine = nullptr;
  route wanted = route::automatic;
  priority urgency = priority::normal;
  bool huge_pages = false;
  bool timed = false;
  bool read_now = false;
  bool load_kernels = false;
};

CUFERRY_DETAIL_END
