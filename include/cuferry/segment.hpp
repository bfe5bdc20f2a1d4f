#pragma once

#include <cuferry/version.hpp>

#include <cstddef>

CUFERRY_NAMESPACE_BEGIN

/// One piece of a batch: the arguments of one `memcpy`.
struct segment {
  void* dst;
  const void* src;
  std::size_t bytes;
};

CUFERRY_NAMESPACE_END
