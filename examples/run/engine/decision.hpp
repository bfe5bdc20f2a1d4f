#pragma once

// Decides whether cuferry can speed up a call without changing what the program sees.

#include "../request.hpp"
#include "driver.hpp"

namespace run {

/// Who carries out a call and, if it is the driver, why.
enum class verdict {
  cuferry,
  not_pageable,  ///< It isn't between pageable memory and device memory.
  small,
  off,
  captured,
  would_wait,     ///< The stream is busy, and the driver might return without waiting for it.
  other_context,  ///< The stream or the memory is not of the current context's GPU.
  mixed,          ///< A batch has pageable pieces and others.
  unusual,        ///< The driver might refuse its arguments.
  failed,         ///< cuferry has failed, so the driver gets to tell why.
};

struct decision {
  verdict who;
  /// For `verdict::cuferry`. If it is false, the call is an upload that must not wait for the GPU.
  bool may_block = false;
};

/// What memory a side is. It asks the driver, unless the side is an array.
allocation memory_of(const side& given);

decision decide(const request& call, bool is_off);

}  // namespace run
