#pragma once

// Turns the arguments of each of the driver's copy calls into a list of pieces.

#include <cuda.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>

#include "../request.hpp"

namespace run {

/// The optional last argument of a call: it is an async call if it has a stream.
struct ordering {
  ordering() = default;
  ordering(CUstream given) : is_async(true), stream(given) {}

  bool is_async = false;
  CUstream stream = nullptr;
};

/// A call whose pieces are `piece_at(0)` up to `piece_at(count - 1)`. It has none if its arguments
/// can't be read, or are sure to be refused.
template <class PieceAt>
struct described_call {
  ordering when;
  std::size_t count;
  PieceAt piece_at;
};

template <class PieceAt>
described_call(ordering, std::size_t, PieceAt) -> described_call<PieceAt>;

inline auto describe_range(side dst, side src, std::size_t bytes, ordering when) {
  return described_call{when, 1, [=](std::size_t) { return piece{dst, src, bytes}; }};
}

inline auto describe_unified(CUdeviceptr dst, CUdeviceptr src, std::size_t bytes,
                             ordering when = {}) {
  return describe_range({stated_kind::unified, dst}, {stated_kind::unified, src}, bytes, when);
}

inline auto describe_upload(CUdeviceptr dst, const void* src, std::size_t bytes,
                            ordering when = {}) {
  return describe_range({stated_kind::device, dst}, {stated_kind::host, address_of(src)}, bytes,
                        when);
}

inline auto describe_download(void* dst, CUdeviceptr src, std::size_t bytes, ordering when = {}) {
  return describe_range({stated_kind::host, address_of(dst)}, {stated_kind::device, src}, bytes,
                        when);
}

inline auto describe_on_device(CUdeviceptr dst, CUdeviceptr src, std::size_t bytes,
                               ordering when = {}) {
  return describe_range({stated_kind::device, dst}, {stated_kind::device, src}, bytes, when);
}

/// One side of a 2D or 3D call, as the driver's structs give it.
struct pitched_side {
  /// Whether the box lies within the rows and planes, in sizes that no product here overflows.
  [[nodiscard]] bool holds(const piece& box) const {
    const bool is_known_type = type >= CU_MEMORYTYPE_HOST && type <= CU_MEMORYTYPE_UNIFIED;
    const std::size_t largest =
        std::max({pitch, height, x, y, z, box.width, box.height, box.depth});
    std::size_t end = 0;
    return is_known_type && largest <= INT32_MAX && x + box.width <= pitch &&
           y + box.height <= height &&
           !__builtin_mul_overflow(pitch * height, z + box.depth, &end) && end <= PTRDIFF_MAX;
  }

  [[nodiscard]] side at_offset() const {
    const std::size_t offset = (z * height + y) * pitch + x;
    if (type == CU_MEMORYTYPE_ARRAY) return {stated_kind::array, 0};
    if (type == CU_MEMORYTYPE_HOST) {
      return {stated_kind::host, address_of(host) + offset, pitch, pitch * height};
    }
    return {type == CU_MEMORYTYPE_DEVICE ? stated_kind::device : stated_kind::unified,
            device + offset, pitch, pitch * height};
  }

  CUmemorytype type;
  const void* host;
  CUdeviceptr device;
  std::size_t pitch;
  std::size_t height;  ///< Of a plane, in rows.
  std::size_t x = 0;
  std::size_t y = 0;
  std::size_t z = 0;
};

inline piece box_between(const pitched_side& dst, const pitched_side& src, std::size_t width,
                         std::size_t height, std::size_t depth) {
  piece box{dst.at_offset(), src.at_offset(), width, height, depth};
  box.is_ordinary = dst.holds(box) && src.holds(box);
  return box;
}

inline auto describe_2d(const CUDA_MEMCPY2D* given, ordering when = {}) {
  return described_call{when, given != nullptr ? 1U : 0U, [=](std::size_t) {
                          const CUDA_MEMCPY2D& c = *given;
                          return box_between({c.dstMemoryType, c.dstHost, c.dstDevice, c.dstPitch,
                                              c.dstY + c.Height, c.dstXInBytes, c.dstY},
                                             {c.srcMemoryType, c.srcHost, c.srcDevice, c.srcPitch,
                                              c.srcY + c.Height, c.srcXInBytes, c.srcY},
                                             c.WidthInBytes, c.Height, 1);
                        }};
}

inline auto describe_3d(const CUDA_MEMCPY3D* given, ordering when = {}) {
  return described_call{when, given != nullptr ? 1U : 0U, [=](std::size_t) {
                          const CUDA_MEMCPY3D& c = *given;
                          piece box =
                              box_between({c.dstMemoryType, c.dstHost, c.dstDevice, c.dstPitch,
                                           c.dstHeight, c.dstXInBytes, c.dstY, c.dstZ},
                                          {c.srcMemoryType, c.srcHost, c.srcDevice, c.srcPitch,
                                           c.srcHeight, c.srcXInBytes, c.srcY, c.srcZ},
                                          c.WidthInBytes, c.Height, c.Depth);
                          box.is_ordinary = box.is_ordinary && c.dstLOD == 0 && c.srcLOD == 0 &&
                                            c.reserved0 == nullptr && c.reserved1 == nullptr;
                          return box;
                        }};
}

#if CUDA_VERSION >= 12080

/// The driver refuses a batch on the legacy stream, and on a null one whatever that stands for.
inline bool is_batch_stream(CUstream stream) {
  return stream != nullptr && stream != CU_STREAM_LEGACY;
}

/// Gives a piece of a batch its order.
inline piece in_batch(piece part, CUmemcpySrcAccessOrder order, unsigned flags) {
  part.order = access_order::any;
  if (order == CU_MEMCPY_SRC_ACCESS_ORDER_STREAM) part.order = access_order::stream;
  if (order == CU_MEMCPY_SRC_ACCESS_ORDER_DURING_API_CALL) part.order = access_order::during_call;
  part.is_ordinary = part.is_ordinary && order >= CU_MEMCPY_SRC_ACCESS_ORDER_STREAM &&
                     order <= CU_MEMCPY_SRC_ACCESS_ORDER_ANY &&
                     flags <= CU_MEMCPY_FLAG_PREFER_OVERLAP_WITH_COMPUTE;
  return part;
}

/// `attributes[k]` holds for the pieces from `starts[k]` on.
inline auto describe_batch(const CUdeviceptr* dsts, const CUdeviceptr* srcs,
                           const std::size_t* sizes, std::size_t count,
                           const CUmemcpyAttributes* attributes, const std::size_t* starts,
                           std::size_t attribute_count, CUstream stream) {
  const std::size_t* const end = starts + attribute_count;
  const bool is_readable = is_batch_stream(stream) && dsts != nullptr && srcs != nullptr &&
                           sizes != nullptr && attributes != nullptr && starts != nullptr &&
                           attribute_count > 0 && attribute_count <= count && starts[0] == 0 &&
                           end[-1] < count &&
                           std::adjacent_find(starts, end, std::greater_equal()) == end;
  return described_call{
      stream, is_readable ? count : 0, [=](std::size_t i) {
        const CUmemcpyAttributes& own = attributes[std::upper_bound(starts, end, i) - starts - 1];
        return in_batch(
            {{stated_kind::unified, dsts[i]}, {stated_kind::unified, srcs[i]}, sizes[i]},
            own.srcAccessOrder, own.flags);
      }};
}

/// CUDA 12's form has a place for the index of a piece that fails. Only the driver ever fails one.
inline auto describe_batch(const CUdeviceptr* dsts, const CUdeviceptr* srcs,
                           const std::size_t* sizes, std::size_t count,
                           const CUmemcpyAttributes* attributes, const std::size_t* starts,
                           std::size_t attribute_count, const std::size_t*, CUstream stream) {
  return describe_batch(dsts, srcs, sizes, count, attributes, starts, attribute_count, stream);
}

inline pitched_side side_of(const CUmemcpy3DOperand& given, const CUextent3D& extent) {
  if (given.type != CU_MEMCPY_OPERAND_TYPE_POINTER) return {CU_MEMORYTYPE_ARRAY, nullptr, 0, 0, 0};
  const auto& [pointer, row_length, layer_height, hint] = given.op.ptr;
  return {CU_MEMORYTYPE_UNIFIED, nullptr, pointer, row_length != 0 ? row_length : extent.width,
          layer_height != 0 ? layer_height : extent.height};
}

inline auto describe_3d_batch(std::size_t count, const CUDA_MEMCPY3D_BATCH_OP* boxes,
                              unsigned long long flags, CUstream stream) {
  const bool is_readable = is_batch_stream(stream) && boxes != nullptr && flags == 0;
  return described_call{stream, is_readable ? count : 0, [=](std::size_t i) {
                          const auto& [src, dst, extent, order, own_flags] = boxes[i];
                          piece box =
                              in_batch(box_between(side_of(dst, extent), side_of(src, extent),
                                                   extent.width, extent.height, extent.depth),
                                       order, own_flags);
                          // The driver waits for a busy stream in other cases here than in a batch
                          // of ranges. With the order `any`, the engine never counts on such a
                          // wait.
                          box.order = access_order::any;
                          return box;
                        }};
}

inline auto describe_3d_batch(std::size_t count, const CUDA_MEMCPY3D_BATCH_OP* boxes,
                              const std::size_t*, unsigned long long flags, CUstream stream) {
  return describe_3d_batch(count, boxes, flags, stream);
}

#endif

}  // namespace run
