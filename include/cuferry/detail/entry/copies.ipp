#pragma once

#include <cuferry/cuferry.h>
#include <cuferry/detail/dispatch/submit.hpp>
#include <cuferry/detail/entry/arguments.hpp>
#include <cuferry/detail/kernels/conversion_table.hpp>

#include <cstddef>
#include <optional>

CUFERRY_DETAIL_BEGIN

inline completion_ptr submit_typed(const call_options& options, void* dst, int dst_type,
                                   const void* src, int src_type, std::size_t count) {
  for (const int type : {dst_type, src_type}) {
    if (static_cast<std::size_t>(type) >= number_sizes.size()) {
      reject(options.name, text("%d is not a number type", type));
    }
    if (count > PTRDIFF_MAX / number_sizes[static_cast<std::size_t>(type)]) {
      reject(options.name, text("%zu elements wrap the address space", count));
    }
  }
  if (dst_type == src_type) {
    const std::size_t bytes = count * number_sizes[static_cast<std::size_t>(dst_type)];
    return submit_contiguous(options, {dst, src, bytes});
  }
  const conversion* const types = registered_conversion(dst_type, src_type);
  if (types == nullptr) {
    reject(options.name,
           "the program has no code for these two types; link cuferry::shared, or include "
           "<cuferry/src.cuh> in a .cu file");
  }
  return submit_conversion(options, dst, src, count, *types);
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
    return submit_strided(asked, dst, src, pitched(asked.name, width, rows));
  });
}

cuferry_status cuferry_copy_strided(void* dst, const void* src, size_t element_bytes,
                                    const cuferry_dimension* dimensions, size_t rank,
                                    const cuferry_options* options, cuferry_transfer** started) {
  using namespace cuferry::detail;
  return start_transfer("copy_strided", options, started, [&](const call_options& asked) {
    if (rank > 0) required(asked.name, "dimensions", dimensions);
    return submit_strided(asked, dst, src, {element_bytes, {dimensions, dimensions + rank}});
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
