// g++ builds this for the model, and nvcc for a GPU.

#include "every_call.hpp"

#include <cuferry/convert.cuh>
#include <cuferry/cuferry.hpp>

#include <cuda/std/mdspan>
#include <cuda/std/span>

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstring>
#include <memory>
#include <numeric>

#include "support/buffers.hpp"

namespace support {
namespace {

using cuda::std::span;
using cuferry::policy;
using cuferry::transfer;

template <bool Async>
transfer flat(std::byte* dst, const std::byte* src, std::size_t bytes, const policy& how) {
  if (Async) return cuferry::memcpy_async(dst, src, bytes, how);
  cuferry::memcpy(dst, src, bytes, how);
  return {};
}

/// Last piece first, so that none are merged.
template <bool Async>
transfer batch(std::byte* dst, const std::byte* src, std::size_t bytes, const policy& how) {
  thread_local std::vector<cuferry::segment> pieces;
  pieces.clear();
  for (std::size_t left = bytes; left > 0;) {
    const std::size_t size = std::min(left, bytes / 97 + 13);
    left -= size;
    pieces.push_back({dst + left, src + left, size});
  }
  if (Async) return cuferry::memcpy_batch_async(pieces, how);
  cuferry::memcpy_batch(pieces, how);
  return {};
}

/// The left half of each row, and then the right.
template <bool Async>
transfer rows(std::byte* dst, const std::byte* src, std::size_t bytes, const policy& how) {
  const std::size_t pitch = std::min<std::size_t>(bytes & (0 - bytes), 8192);
  const std::size_t width = pitch / 2;
  if (!Async) {
    for (const std::size_t at : {std::size_t{0}, width}) {
      cuferry::memcpy_2d(dst + at, pitch, src + at, pitch, width, bytes / pitch, how);
    }
    return {};
  }
  transfer left = cuferry::memcpy_2d_async(dst, pitch, src, pitch, width, bytes / pitch, how);
  transfer right =
      cuferry::memcpy_2d_async(dst + width, pitch, src + width, pitch, width, bytes / pitch, how);
  left.detach();
  return right;
}

/// The even elements, and then the odd.
transfer mdspans(std::byte* dst, const std::byte* src, std::size_t bytes, const policy& how) {
  using extents = cuda::std::dextents<std::size_t, 1>;
  const cuda::std::layout_stride::mapping every_other(extents(bytes / 16),
                                                      cuda::std::array<std::size_t, 1>{2});
  for (const int first : {0, 1}) {
    cuferry::copy(cuda::std::mdspan(reinterpret_cast<const long*>(src) + first, every_other),
                  cuda::std::mdspan(reinterpret_cast<long*>(dst) + first, every_other), how);
  }
  return {};
}

/// Sixteen rows, last first on both sides.
template <bool Async>
transfer indexed(std::byte* dst, const std::byte* src, std::size_t bytes, const policy& how) {
  std::array<int, 16> backwards{};
  std::iota(backwards.rbegin(), backwards.rend(), 0);
  const std::size_t width = bytes / backwards.size();
  const auto from = cuferry::rows(cuda::std::mdspan(src, backwards.size(), width), backwards);
  const auto to = cuferry::rows(cuda::std::mdspan(dst, backwards.size(), width), backwards);
  if (Async) return cuferry::copy_async(from, to, how);
  cuferry::copy(from, to, how);
  return {};
}

/// Half as a range and half as rows, by a plan that is gone before its transfer ends.
template <bool Async>
transfer planned(std::byte* dst, const std::byte* src, std::size_t bytes, const policy& how) {
  const std::size_t half = bytes / 2;
  const std::array order{1, 0};
  cuferry::plan both;
  both.add(span(src, half), span(dst, half));
  both.add(cuferry::rows(cuda::std::mdspan(src + half, 2, half / 2), order),
           cuferry::rows(cuda::std::mdspan(dst + half, 2, half / 2), order));
  if (Async) return both.run_async(how);
  both.run(how);
  return {};
}

/// Between two types that have the same values.
template <bool Async>
transfer conversion(std::byte* dst, const std::byte* src, std::size_t bytes, const policy& how) {
  const span from(reinterpret_cast<const long*>(src), bytes / sizeof(long));
  const span to(reinterpret_cast<long long*>(dst), from.size());
  if (Async) return cuferry::convert_async(from, to, how);
  cuferry::convert(from, to, how);
  return {};
}

transfer new_memory(std::byte* dst, const std::byte* src, std::size_t bytes, const policy& how) {
  if (!is_on_device(src)) return flat<false>(dst, src, bytes, how);
  cuferry::copy(cuferry::to_host(span(src, bytes), how), span(dst, bytes), how);
  return {};
}

transfer chunks(std::byte* dst, const std::byte* src, std::size_t bytes, const policy& how) {
  const auto pass = [&](std::byte* to, const std::byte* from, std::size_t count) {
    if (is_on_device(to)) {
      cuferry::memcpy(to, from, count, how);
    } else {
      std::memcpy(to, from, count);
    }
    dst += count;
    src += count;
  };
  if (is_on_device(src)) {
    cuferry::download_chunks(
        span(src, bytes), [&](const std::byte* data, std::size_t count) { pass(dst, data, count); },
        how);
  } else {
    cuferry::upload_chunks([&](std::byte* data, std::size_t count) { pass(data, src, count); },
                           span(dst, bytes), how);
  }
  return {};
}

template <bool Async>
transfer file(std::byte* dst, const std::byte* src, std::size_t bytes, const policy& how) {
  thread_local const std::unique_ptr<std::FILE, int (*)(std::FILE*)> scratch(
      ::fdopen(::memfd_create("every_call", MFD_CLOEXEC), "r+"), std::fclose);
  const int descriptor = ::fileno(scratch.get());
  if (Async) {
    cuferry::write_file_async(descriptor, src, bytes, how).wait();
  } else {
    cuferry::write_file(descriptor, src, bytes, how);
  }
  cuferry::read_file(descriptor, dst, bytes, 0, how);
  return {};
}

}  // namespace

const std::vector<public_call>& every_call() {
  static const auto* const calls =
      new std::vector<public_call>{{"memcpy", false, flat<false>},
                                   {"memcpy_async", true, flat<true>},
                                   {"memcpy_batch", false, batch<false>},
                                   {"memcpy_batch_async", true, batch<true>},
                                   {"memcpy_2d", false, rows<false>},
                                   {"memcpy_2d_async", true, rows<true>},
                                   {"copy of mdspans", false, mdspans},
                                   {"copy of rows", false, indexed<false>},
                                   {"copy_async of rows", true, indexed<true>},
                                   {"plan::run", false, planned<false>, false},
                                   {"plan::run_async", true, planned<true>, false},
                                   {"convert", false, conversion<false>},
                                   {"convert_async", true, conversion<true>},
                                   {"to_host", false, new_memory},
                                   {"chunks", false, chunks},
                                   {"write_file and read_file", false, file<false>},
                                   {"write_file_async and read_file", false, file<true>}};
  return *calls;
}

}  // namespace support
