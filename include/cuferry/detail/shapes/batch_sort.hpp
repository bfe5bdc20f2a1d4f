#pragma once

#include <cuferry/detail/dispatch/plan_runner.hpp>
#include <cuferry/detail/shapes/contiguous.hpp>
#include <cuferry/detail/shapes/pieces.hpp>
#include <cuferry/detail/shapes/pointer_cache.hpp>
#include <cuferry/detail/shapes/validate.hpp>
#include <cuferry/segment.hpp>

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <list>
#include <memory>
#include <string>
#include <utility>
#include <vector>

CUFERRY_NAMESPACE_BEGIN
namespace detail {

/// What a `cudaMemcpyKind` says of one side.
enum class claim { none, host, device };

struct claims {
  claim dst;
  claim src;
};

inline claims claims_of(const char* call, cudaMemcpyKind kind) {
  switch (kind) {
    case cudaMemcpyDefault:
      return {claim::none, claim::none};
    case cudaMemcpyHostToHost:
      return {claim::host, claim::host};
    case cudaMemcpyHostToDevice:
      return {claim::device, claim::host};
    case cudaMemcpyDeviceToHost:
      return {claim::host, claim::device};
    case cudaMemcpyDeviceToDevice:
      return {claim::device, claim::device};
  }
  reject(call, std::to_string(kind) + " is not a cudaMemcpyKind");
}

inline bool fits(claim said, memory_kind found) {
  return said == claim::none || found == memory_kind::managed ||
         (said == claim::device) == (found == memory_kind::device);
}

/// Merges a batch's neighbours, and sorts its pieces into classes that each travel as one shape.
class batch_sorter {
 public:
  batch_sorter(const call_context& where, const segment* pieces, std::size_t count, claims said)
      : where_(where), pieces_(pieces), said_(said), memory_(where, count) {}

  /// For the valid pieces from `begin` to before `end`.
  std::list<pieces_shape> sort(std::size_t begin, std::size_t end) {
    lists_.clear();
    pointer_cache::region dst;
    pointer_cache::region src;
    byte_copy run{};  // The last piece, which may yet grow.
    piece_class run_category;
    for (std::size_t i = begin; i < end; ++i) {
      const byte_copy piece = as_bytes(pieces_[i]);
      if (piece.bytes == 0) continue;
      memory_.find(dst, piece.dst, piece.bytes, said_.dst == claim::host);
      memory_.find(src, piece.src, piece.bytes, said_.src == claim::host);
      const side_class to = dst.category_of(piece.dst, piece.bytes);
      const side_class from = src.category_of(piece.src, piece.bytes);
      const piece_class category(to, from);
      if (!fits(said_.dst, to.kind) || !fits(said_.src, from.kind)) {
        reject_piece(where_.call, i, "its memory contradicts the cudaMemcpyKind");
      }
      if (continues(run, piece) && category == run_category && category.by() != reach::driver &&
          holds_too(dst, run.dst) && holds_too(src, run.src)) {
        run.bytes += piece.bytes;
        continue;
      }
      if (run.bytes != 0) list_of(run_category.of_size(run.bytes), end - begin).add(run);
      assign(run, piece);
      run_category = category;
    }
    if (run.bytes != 0) list_of(run_category.of_size(run.bytes), 1).add(run);

    std::list<pieces_shape> shapes;
    for (piece_list& each : lists_) shapes.emplace_back(where_, memory_, std::move(each));
    return shapes;
  }

  /// Those that hold memory of the pieces that it has sorted.
  [[nodiscard]] const device_set& devices() const { return memory_.devices(); }

 private:
  /// Whether one copy can go from `earlier` on into that region.
  static bool holds_too(const pointer_cache::region& later, const std::byte* earlier) {
    return later.is_pageable() || later.starts.contains(address_of(earlier));
  }

  piece_list& list_of(piece_class category, std::size_t most) {
    for (piece_list& each : lists_) {
      if (each.category() == category) return each;
    }
    piece_list& added = lists_.emplace_back(category);
    // Most batches have one class, and memory that is reserved in vain is never touched.
    if (lists_.size() == 1) added.reserve(most);
    return added;
  }

  const call_context& where_;
  const segment* pieces_;
  claims said_;
  pointer_cache memory_;
  std::vector<piece_list> lists_;
};

/// Sorts a long batch in ever larger parts, each while the one before is on its way.
CUFERRY_PER_BINARY inline std::unique_ptr<in_flight> carry_batch(call_context& where,
                                                                 const segment* pieces,
                                                                 std::size_t count, claims said) {
  // A graph must get all of it or none. Nor may any piece start before we know every GPU whose
  // default stream the batch must follow.
  const bool in_parts = count > 2 * tuning::first_sorted_pieces && !where.capturing &&
                        !(is_default_stream(where.options.stream) && uses_several_devices());
  return by_kernel_or_dma(where, [&] {
    batch_sorter sorter(where, pieces, count, said);
    dispatch carrier(where);
    for (std::size_t begin = 0, end = 0; begin < count; begin = end) {
      end = 2 * begin + tuning::first_sorted_pieces;
      if (!in_parts || end + tuning::first_sorted_pieces >= count) end = count;
      const std::list<pieces_shape> shapes = sorter.sort(begin, end);
      for (const shape& what : shapes) carrier.admit(what);
      carrier.follow(sorter.devices());
      for (const shape& what : shapes) carrier.start(what, !in_parts && shapes.size() == 1);
    }
    return carrier.finish();
  });
}

CUFERRY_PER_BINARY inline std::unique_ptr<in_flight> submit_batch(
    const char* call, const segment* pieces, std::size_t count, cudaMemcpyKind kind,
    const call_options& options, mode wait) {
  const claims said = claims_of(call, kind);
  const segment* const first = validate_batch(call, pieces, count);
  if (first == nullptr) return nullptr;
  // So few pieces get looked up or handed to the driver anyway, and then `kind` is of no use.
  if (count == 1) return submit(call, first->dst, first->src, first->bytes, options, wait);
  if (is_plain(options, wait, 0) && try_plain_batch(pieces, count, options.stream)) return nullptr;

  // The first piece chooses the GPU for a default stream, as a lone copy would.
  device_set devices;
  bool stays_local = false;
  if (is_default_stream(options.stream)) {
    const memory_info dst = inspect(first->dst, first->bytes);
    const memory_info src = inspect(first->src, first->bytes);
    devices = devices_of(dst, src);
    stays_local = has_pageable(dst, src);
  }
  call_context where(call, options, wait, devices, stays_local);
  return carry_batch(where, pieces, count, said);
}

}  // namespace detail
CUFERRY_NAMESPACE_END
