#pragma once

#include <cuferry/types.h>
#include <cuferry/detail/common/macros.hpp>

#include <cstddef>

CUFERRY_NAMESPACE_BEGIN

/// What moves the bytes across the link.
enum class route {
  automatic = CUFERRY_ROUTE_AUTOMATIC,
  dma = CUFERRY_ROUTE_DMA,        ///< A copy engine. It can have to wait for other copies.
  kernel = CUFERRY_ROUTE_KERNEL,  ///< A few thread blocks. They can have to wait for other kernels.
};

/// How a copy would run, and why.
struct explanation {
  route via = route::dma;  ///< Never `automatic`.
  bool staged = false;     ///< Whether it passes through the engine's pinned memory.
  /// The most bytes that it moves before other streams' DMA gets a turn. Zero if it isn't split.
  std::size_t yields_every = 0;
  const char* reason = "";  ///< Why that route, in plain words.
};

CUFERRY_NAMESPACE_END
