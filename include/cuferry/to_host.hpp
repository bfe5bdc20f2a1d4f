#pragma once

#include <cuferry/detail/access.hpp>
#include <cuferry/detail/cuda/pointer.hpp>
#include <cuferry/detail/pipeline/flat_cargo.hpp>
#include <cuferry/detail/range.hpp>
#include <cuferry/memory/host_array.hpp>
#include <cuferry/policy.hpp>

#include <cstddef>
#include <iterator>

CUFERRY_NAMESPACE_BEGIN

/// Copies a range of device or managed memory into new host memory, after earlier work on the
/// stream. It is the fastest way to get there, because the new memory can use huge pages.
/// @throws error if `src` is host memory already, and as `memcpy` does.
template <class Src>
[[nodiscard]] CUFERRY_PER_BINARY host_array<detail::element_t<const Src>> to_host(
    const Src& src, const policy& how = {}) {
  const std::size_t bytes = detail::size_in_bytes("to_host", src);
  if (bytes == 0) return {};
  detail::validate_side("to_host", "source", std::data(src), bytes);
  const auto kind = detail::inspect(std::data(src), bytes).kind;
  if (kind != detail::memory_kind::device && kind != detail::memory_kind::managed) {
    detail::reject("to_host", "the source is in host memory already; use copy");
  }
  host_array<detail::element_t<const Src>> result(std::size(src));
  detail::submit("to_host", result.data(), std::data(src), bytes, detail::access::inner(how),
                 detail::mode::blocking);
  return result;
}

CUFERRY_NAMESPACE_END
