#pragma once

#include <cuferry/detail/front/call.hpp>
#include <cuferry/detail/front/range.hpp>
#include <cuferry/policy.hpp>

#include <cstddef>

CUFERRY_DETAIL_BEGIN

/// Has `pump`, a function of the C API, call `use(Element*, count)` for each chunk of `range`.
template <class Element, class Pump, class Range, class Use>
void for_each_chunk(const char* name, Pump pump, Range& range, Use& use, const policy& how) {
  callback each{[&](void* slot, std::size_t count) { use(static_cast<Element*>(slot), count); }};
  const cuferry_options options = options_for(name, how);
  each.finish(pump(data_of(range), size_in_bytes(name, range), sizeof(Element),
                   decltype(each)::template run<void*, std::size_t>, &each, &options));
}

CUFERRY_DETAIL_END

CUFERRY_NAMESPACE_BEGIN

/// Calls `sink(const T* data, std::size_t count)` for each chunk of a range, in order, after
/// earlier work on the stream. Later chunks are on their way meanwhile.
///
/// The sink runs on this thread, and `data` is valid until it returns. It may call CUDA, and what
/// it throws ends the call once nothing reads `src` any more.
/// @throws error as `memcpy` does.
template <class Src, class Sink>
CUFERRY_PER_BINARY void download_chunks(const Src& src, Sink&& sink, const policy& how = {}) {
  detail::for_each_chunk<const detail::element_t<const Src>>(
      "download_chunks", cuferry_download_chunks, src, sink, how);
}

/// The reverse: `source(T* data, std::size_t count)` must fill each chunk of `dst`, in order. It
/// returns when all have arrived.
template <class Source, class Dst>
CUFERRY_PER_BINARY void upload_chunks(Source&& source, Dst&& dst, const policy& how = {}) {
  detail::require_writable<detail::access_t<Dst>>();
  detail::for_each_chunk<detail::element_t<Dst>>("upload_chunks", cuferry_upload_chunks, dst,
                                                 source, how);
}

CUFERRY_NAMESPACE_END
