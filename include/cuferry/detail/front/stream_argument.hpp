#pragma once

// How the public calls take a stream.

#include <cuferry/detail/common/macros.hpp>

#include <cuda_runtime_api.h>

#include <type_traits>
#include <utility>

// What stream 0 means depends on each translation unit's flags. As a template argument it is part
// of the symbol's name, so the linker can't hand one unit the other's meaning.
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
#define CUFERRY_PER_THREAD_STREAM true
#else
#define CUFERRY_PER_THREAD_STREAM false
#endif

CUFERRY_NAMESPACE_BEGIN
namespace detail {

/// Admits `cuda::stream_ref`, and anything else whose `get()` gives a stream.
template <class Stream>
using if_stream =
    std::enable_if_t<std::is_same_v<decltype(std::declval<const Stream&>().get()), cudaStream_t>,
                     int>;

inline cudaStream_t explicit_stream(cudaStream_t stream, bool per_thread) {
  if (stream != nullptr) return stream;
  return per_thread ? cudaStreamPerThread : cudaStreamLegacy;
}

/// A parameter that converts from a stream as a `policy` does.
struct stream_argument {
  template <bool PerThread = CUFERRY_PER_THREAD_STREAM>
  stream_argument(cudaStream_t stream = nullptr) : handle(explicit_stream(stream, PerThread)) {}

  template <class Stream, bool PerThread = CUFERRY_PER_THREAD_STREAM, if_stream<Stream> = 0>
  stream_argument(const Stream& stream) : handle(explicit_stream(stream.get(), PerThread)) {}

  cudaStream_t handle;  ///< Never null.
};

}  // namespace detail
CUFERRY_NAMESPACE_END
