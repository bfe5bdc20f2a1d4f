#pragma once

#include <cuferry/detail/dispatch/pumped_path.hpp>
#include <cuferry/detail/front/call.hpp>
#include <cuferry/detail/front/range.hpp>
#include <cuferry/policy.hpp>

#include <cstddef>
#include <iterator>

CUFERRY_NAMESPACE_BEGIN

/// Calls `sink(const T* data, std::size_t count)` for each chunk of a range, in order, after
/// earlier work on the stream. Later chunks are on their way meanwhile.
///
/// The sink runs on this thread, and `data` is valid until it returns. It may call CUDA, and what
/// it throws ends the call once nothing reads `src` any more.
/// @throws error as `memcpy` does.
template <class Src, class Sink>
CUFERRY_PER_BINARY void download_chunks(const Src& src, Sink&& sink, const policy& how = {}) {
  using element = detail::element_t<const Src>;
  const char* const call = "download_chunks";
  detail::call_blocking(call, how, detail::pump_chunks, detail::direction::download,
                        detail::data_of(src), detail::size_in_bytes(call, src), sizeof(element),
                        [&](const std::byte* slot, std::size_t count) {
                          detail::call_back(sink, reinterpret_cast<const element*>(slot), count);
                        });
}

/// The reverse: `source(T* data, std::size_t count)` must fill each chunk of `dst`, in order. It
/// returns when all have arrived.
template <class Source, class Dst>
CUFERRY_PER_BINARY void upload_chunks(Source&& source, Dst&& dst, const policy& how = {}) {
  using element = detail::element_t<Dst>;
  detail::require_writable<detail::access_t<Dst>>();
  const char* const call = "upload_chunks";
  detail::call_blocking(call, how, detail::pump_chunks, detail::direction::upload,
                        detail::data_of(dst), detail::size_in_bytes(call, dst), sizeof(element),
                        [&](std::byte* slot, std::size_t count) {
                          detail::call_back(source, reinterpret_cast<element*>(slot), count);
                        });
}

CUFERRY_NAMESPACE_END
