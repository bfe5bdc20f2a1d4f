#pragma once

#include <cuferry/detail/shapes/pieces.hpp>
#include <cuferry/detail/shapes/pointer_cache.hpp>
#include <cuferry/detail/shapes/validate.hpp>
#include <cuferry/segment.hpp>

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

CUFERRY_DETAIL_BEGIN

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

/// Sorts a batch's pieces into classes, each of which travels as one shape. Consecutive pieces that
/// adjoin on both sides are merged. Only the calling thread uses it.
class batch_sorter {
 public:
  batch_sorter(const call_context& call, const segment* pieces, std::size_t count, claims said)
      : call_(call), pieces_(pieces), said_(said), memory_(call, count) {}

  /// Returns the shapes for the pieces from `begin` to before `end`, which must have been
  /// validated.
  std::vector<std::unique_ptr<const shape>> sort(std::size_t begin, std::size_t end) {
    lists_.clear();
    pointer_cache::region dst;
    pointer_cache::region src;
    byte_copy run{};  // The last piece, which may yet grow.
    piece_class run_category;
    std::uintptr_t run_alias_shift = 0;
    std::uintptr_t run_mapping = 0;
    const auto add_run = [&](std::size_t most) {
      if (run.bytes == 0) return;
      list_of(run_category.of_size(run.bytes), run_alias_shift, most).add(run, run_mapping);
    };
    for (std::size_t i = begin; i < end; ++i) {
      const byte_copy piece = as_bytes(pieces_[i]);
      if (piece.bytes == 0) continue;
      memory_.find(dst, piece.dst, piece.bytes, said_.dst == claim::host);
      memory_.find(src, piece.src, piece.bytes, said_.src == claim::host);
      const side_class to = dst.category_of(piece.dst, piece.bytes);
      const side_class from = src.category_of(piece.src, piece.bytes);
      const piece_class category(to, from);
      if (!fits(said_.dst, to.kind) || !fits(said_.src, from.kind)) {
        reject_piece(call_.options.name, i, "its memory contradicts the cudaMemcpyKind");
      }
      if (continues(run, piece) && category == run_category && category.by() != reach::driver &&
          holds_too(dst, run.dst) && holds_too(src, run.src)) {
        run.bytes += piece.bytes;
        continue;
      }
      add_run(end - begin);
      assign(run, piece);
      run_category = category;
      run_alias_shift = 0;
      if (category.has(memory_kind::pinned) && category.has(memory_kind::device)) {
        run_alias_shift = (to.kind == memory_kind::pinned ? dst : src).alias_shift;
      }
      run_mapping = (category.dst() == memory_kind::device ? dst : src).starts.start;
    }
    add_run(1);
    std::vector<std::unique_ptr<const shape>> shapes;
    shapes.reserve(lists_.size());
    for (piece_list& each : lists_) {
      shapes.push_back(std::make_unique<pieces_shape>(call_, std::move(each)));
    }
    return shapes;
  }

  /// The devices that hold memory of the pieces sorted so far.
  [[nodiscard]] const device_set& devices() const { return memory_.devices(); }

 private:
  /// Whether one copy may start at `earlier` and run on into the region `later`. That needs both to
  /// be in one allocation or mapping, unless the memory is pageable.
  static bool holds_too(const pointer_cache::region& later, const std::byte* earlier) {
    return later.is_pageable() || later.starts.contains(address_of(earlier));
  }

  piece_list& list_of(piece_class category, std::uintptr_t alias_shift, std::size_t most) {
    for (piece_list& each : lists_) {
      if (each.category() == category && each.alias_shift() == alias_shift) return each;
    }
    piece_list& added = lists_.emplace_back(category, alias_shift);
    // The first list gets room for all pieces, because most batches have only one class. Room that
    // is reserved in vain is never touched, and so costs little.
    if (lists_.size() == 1) added.reserve(most);
    return added;
  }

  const call_context& call_;
  const segment* pieces_;
  claims said_;
  pointer_cache memory_;
  std::vector<piece_list> lists_;
};

CUFERRY_DETAIL_END
