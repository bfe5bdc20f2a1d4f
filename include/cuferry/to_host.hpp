#pragma once

#include <cuferry/detail/front/call.hpp>
#include <cuferry/detail/front/range.hpp>
#include <cuferry/memory/host_array.hpp>
#include <cuferry/policy.hpp>

#include <cstddef>

CUFERRY_DETAIL_BEGIN

struct host_array_maker {
  template <class T>
  static host_array<T> download(const void* src, std::size_t bytes, const policy& how) {
    const cuferry_options options = how.options();
    cuferry_host_buffer* made = nullptr;
    void* data = nullptr;
    throw_on_error(cuferry_to_host(src, bytes, alignof(T), &options, &made, &data));
    host_array<T> result;
    result.memory_ = {made, cuferry_host_buffer_release, data, bytes};
    return result;
  }
};

CUFERRY_DETAIL_END

CUFERRY_NAMESPACE_BEGIN

/// Copies a range of device or managed memory into new host memory, after earlier work on the
/// stream. It is the fastest way to get there, because the new memory can use huge pages.
/// @throws error if `src` is host memory already, and as `memcpy` does.
template <class Src>
[[nodiscard]] CUFERRY_PER_BINARY host_array<detail::element_t<const Src>> to_host(
    const Src& src, const policy& how = {}) {
  return detail::host_array_maker::download<detail::element_t<const Src>>(
      detail::data_of(src), detail::size_in_bytes("to_host", src), how);
}

CUFERRY_NAMESPACE_END
