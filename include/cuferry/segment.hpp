#pragma once

#include <cuferry/detail/common/macros.hpp>

#include <cstddef>

CUFERRY_NAMESPACE_BEGIN

/// One piece of a batch: the arguments of one `memcpy`.
///
/// The library reads arrays of `cuferry_segment` through this type, hence the attribute.
struct __attribute__((may_alias)) segment {
  void* dst;
  const void* src;
  std::size_t bytes;
};

CUFERRY_NAMESPACE_END
