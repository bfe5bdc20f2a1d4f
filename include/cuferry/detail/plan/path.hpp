#pragma once

#include <cuferry/core/copy_terms.hpp>
#include <cuferry/detail/plan/tuning.hpp>

#include <cstddef>

CUFERRY_NAMESPACE_BEGIN
namespace detail {

enum class path {
  direct,        ///< One driver call, which the driver orders in the stream.
  after_stream,  ///< Wait for the stream, then call the driver, which reads pageable memory early.
  staged,        ///< Through the pipeline.
};

/// `driver_suffices` says that staging can't beat a blocking driver call on this machine.
inline path choose_path(memory_kind dst, memory_kind src, std::size_t bytes, bool blocking,
                        bool driver_suffices) {
  if (dst != memory_kind::pageable && src != memory_kind::pageable) return path::direct;
  if (dst != memory_kind::device && src != memory_kind::device) return path::after_stream;
  if (!blocking) return path::staged;
  const std::size_t least =
      dst == memory_kind::device ? tuning::min_staged_upload : tuning::min_staged_download;
  return driver_suffices || bytes < least ? path::after_stream : path::staged;
}

}  // namespace detail
CUFERRY_NAMESPACE_END
