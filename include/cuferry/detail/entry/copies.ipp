#pragma once

#include <cuferry/cuferry.h>
#include <cuferry/detail/dispatch/submit.hpp>
#include <cuferry/detail/entry/arguments.hpp>
#include <cuferry/detail/kernels/conversion_table.hpp>

#include <cstddef>
#include <optional>

CUFERRY_DETAIL_BEGIN

inline std::size_t read_number_size(const char* call, int type) {
  if (static_cast<std::size_t>(type) >= number_sizes.size()) {
    reject(call, text("%d is not a number type", type));
  }
  return number_sizes[static_cast<std::size_t>(type)];
}

/// The code for two different types. Null for one type on both sides.
inline const conversion* read_conversion(const char* call, int dst_type, int src_type) {
  for (const int type : {dst_type, src_type}) read_number_size(call, type);
  const conversion* const types = registered_conversion(dst_type, src_type);
  if (types == nullptr && dst_type != src_type) {
    reject(call,
           "the program has no code for these two types; link cuferry::shared, or include "
           "<cuferry/src.cuh> in a .cu file");
  }
  return types;
}

inline completion_ptr submit_typed(const call_options& options, void* dst, int dst_type,
                                   const void* src, int src_type, std::size_t count) {
  const std::size_t widest =
      std::max(read_number_size(options.name, dst_type), read_number_size(options.name, src_type));
  if (count > PTRDIFF_MAX / widest) {
    reject(options.name, text("%zu elements wrap the address space", count));
  }
  const conversion* const types = read_conversion(options.name, dst_type, src_type);
  return types != nullptr ? submit_conversion(options, dst, src, count, *types)
                          : submit_contiguous(options, {dst, src, count * widest});
}

inline strides read_strides(const char* call, void* dst, const void* src, std::size_t element_bytes,
                            const cuferry_dimension* dimensions, std::size_t rank) {
  if (rank > 0) required(call, "dimensions", dimensions);
  strides layout{element_bytes, std::vector<dimension>(rank), address_of(dst), address_of(src)};
  for (std::size_t r = 0; r < rank; ++r) {
    const auto [extent, dst_stride, src_stride] = dimensions[r];
    layout.dims[r] = {extent, static_cast<std::size_t>(dst_stride),
                      static_cast<std::size_t>(src_stride)};
  }
  return layout;
}

inline table_side read_rows(const char* call, const char* name, const cuferry_rows* given) {
  const auto& [data, pitch, indices, index_type, table_rows] = required(call, name, given);
  table_side side{address_of(data), pitch, table_rows, indices};
  if (indices == nullptr) return side;
  if (index_type < CUFERRY_INT32 || index_type > CUFERRY_UINT64) {
    reject(call,
           text("the type of `%s`'s indices is %d, but must be that of a 32- or 64-bit integer",
                name, index_type));
  }
  side.kind = index_kind::any64;
  if (index_type == CUFERRY_INT32) side.kind = index_kind::int32;
  if (index_type == CUFERRY_UINT32) side.kind = index_kind::uint32;
  return side;
}

inline std::optional<indexed_request> read_indexed(const char* call, const cuferry_rows* dst,
                                                   const cuferry_rows* src, std::size_t count,
                                                   std::size_t row_bytes) {
  return check_indexed(call, read_rows(call, "dst", dst), read_rows(call, "src", src), count,
                       row_bytes);
}

CUFERRY_DETAIL_END

CUFERRY_API_BEGIN

cuferry_status cuferry_memcpy(void* dst, const void* src, size_t bytes, cudaStream_t stream) {
  using namespace cuferry::detail;
  cuferry_options options{};
  options.size = sizeof options;
  options.stream = stream;
  options.call_name = "memcpy";
  return cuferry_copy(dst, src, bytes, &options, nullptr);
}

cuferry_status cuferry_copy(void* dst, const void* src, size_t bytes,
                            const cuferry_options* options, cuferry_transfer** started) {
  using namespace cuferry::detail;
  return start_transfer("copy", options, started, [&](const call_options& asked) {
    return submit_contiguous(asked, {dst, src, bytes});
  });
}

cuferry_status cuferry_copy_batch(const cuferry_segment* pieces, size_t count, cudaMemcpyKind kind,
                                  const cuferry_options* options, cuferry_transfer** started) {
  using namespace cuferry::detail;
  return start_transfer("copy_batch", options, started, [&](const call_options& asked) {
    if (count > 0) required(asked.name, "pieces", pieces);
    return submit_batch(asked, reinterpret_cast<const cuferry::segment*>(pieces), count, kind);
  });
}

cuferry_status cuferry_copy_2d(void* dst, size_t dst_pitch, const void* src, size_t src_pitch,
                               size_t width, size_t height, const cuferry_options* options,
                               cuferry_transfer** started) {
  using namespace cuferry::detail;
  return start_transfer("copy_2d", options, started, [&](const call_options& asked) {
    const dimension rows{height, dst_pitch, src_pitch};
    validate_pitches(asked.name, width, rows);
    return submit_strided(asked, {width, {rows}, address_of(dst), address_of(src)});
  });
}

cuferry_status cuferry_copy_strided(void* dst, const void* src, size_t element_bytes,
                                    const cuferry_dimension* dimensions, size_t rank,
                                    const cuferry_options* options, cuferry_transfer** started) {
  using namespace cuferry::detail;
  return start_transfer("copy_strided", options, started, [&](const call_options& asked) {
    return submit_strided(asked,
                          read_strides(asked.name, dst, src, element_bytes, dimensions, rank));
  });
}

cuferry_status cuferry_copy_rows(const cuferry_rows* dst, const cuferry_rows* src, size_t count,
                                 size_t row_bytes, const cuferry_options* options,
                                 cuferry_transfer** started) {
  using namespace cuferry::detail;
  return start_transfer("copy_rows", options, started, [&](const call_options& asked) {
    return submit_indexed(asked, read_indexed(asked.name, dst, src, count, row_bytes));
  });
}

cuferry_status cuferry_convert(void* dst, int dst_type, const void* src, int src_type, size_t count,
                               const cuferry_options* options, cuferry_transfer** started) {
  using namespace cuferry::detail;
  return start_transfer("convert", options, started, [&](const call_options& asked) {
    return submit_typed(asked, dst, dst_type, src, src_type, count);
  });
}

cuferry_status cuferry_convert_strided(void* dst, int dst_type, const void* src, int src_type,
                                       const cuferry_dimension* dimensions, size_t rank,
                                       const cuferry_options* options, cuferry_transfer** started) {
  using namespace cuferry::detail;
  return start_transfer("convert_strided", options, started, [&](const call_options& asked) {
    const conversion* const types = read_conversion(asked.name, dst_type, src_type);
    strides layout = read_strides(asked.name, dst, src, read_number_size(asked.name, dst_type),
                                  dimensions, rank);
    return types != nullptr ? submit_strided_conversion(asked, std::move(layout), *types)
                            : submit_strided(asked, std::move(layout));
  });
}

cuferry_status cuferry_to_device(const void* src, size_t bytes,
                                 void* (*allocate)(void* user, size_t bytes), void* user,
                                 const cuferry_options* options) {
  using namespace cuferry::detail;
  return with_options("to_device", options, [&](const call_options& asked) {
    required(asked.name, "allocate", allocate);
    if (bytes == 0) return;
    validate_side(asked.name, "source", src, bytes);
    const call_context on_streams_device(asked, {}, false);
    if (on_streams_device.capturing) on_streams_device.refuse_capture();
    void* const dst = allocate(user, bytes);
    if (dst == nullptr)
      fail(std::errc::not_enough_memory, asked.name, "allocating the destination");
    submit_contiguous(asked, {dst, src, bytes});
  });
}

cuferry_status cuferry_explain(void* dst, const void* src, size_t bytes,
                               const cuferry_options* options, cuferry_explanation* result,
                               size_t result_size) {
  using namespace cuferry::detail;
  return with_options("explain", options, [&](const call_options& asked) {
    const auto [via, staged, yields_every, reason] = explain_contiguous(asked, {dst, src, bytes});
    fill_struct(asked.name, result, result_size,
                {static_cast<int>(via), staged ? 1 : 0, yields_every, reason});
  });
}

CUFERRY_API_END
