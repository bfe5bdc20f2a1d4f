#pragma once

#include <cuferry/core/segment.hpp>
#include <cuferry/detail/pipeline/dispatch.hpp>
#include <cuferry/detail/pipeline/flat_cargo.hpp>
#include <cuferry/detail/pipeline/memory_map.hpp>
#include <cuferry/detail/pipeline/piece_cargo.hpp>
#include <cuferry/detail/plan/validate.hpp>

#include <cuda_runtime_api.h>

#include <algorithm>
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

[[noreturn]] inline void reject_piece(const char* call, std::size_t index,
                                      const std::string& cause) {
  reject(call, "piece " + std::to_string(index) + ": " + cause);
}

/// A batch, checked, merged, and sorted into classes that each travel as one cargo.
class batch {
 public:
  batch(const venue& where, const segment* pieces, std::size_t count, claims said)
      : where_(where), memory_(count), said_(said) {
    for (std::size_t i = 0; i < count; ++i) {
      if (pieces[i].bytes != 0) add(pieces[i], i, count - i);
    }
    file_pending(0);
  }

  CUFERRY_PER_BINARY std::unique_ptr<in_flight> run() {
    dispatch carrier(where_, std::any_of(groups_.begin(), groups_.end(), [](const group& each) {
                       return each.sort.dst == memory_kind::pageable ||
                              each.sort.src == memory_kind::pageable;
                     }));
    for (const auto& [sort, pieces] : groups_) {
      for (std::size_t i = 0; sort.large && i < pieces.size(); ++i) {
        carrier.advise(sort.dst, pieces[i].dst, pieces[i].bytes);
      }
    }
    std::list<piece_cargo> loads;
    for (group& each : groups_)
      loads.emplace_back(where_, memory_, each.sort, std::move(each.pieces));
    for (const piece_cargo& load : loads) carrier.start(load);
    return carrier.finish();
  }

 private:
  struct group {
    piece_class sort;
    piece_list pieces;
  };

  void add(const segment& given, std::size_t index, std::size_t left) {
    if (!is_valid(given)) reject_piece(where_.call, index, fault_of(given));
    const byte_copy piece = as_bytes(given);
    memory_.find(dst_, piece.dst, piece.bytes, said_.dst == claim::host);
    memory_.find(src_, piece.src, piece.bytes, said_.src == claim::host);
    const memory_info dst = dst_.found.describe(piece.dst, piece.bytes);
    const memory_info src = src_.found.describe(piece.src, piece.bytes);
    if (!fits(said_.dst, dst.kind) || !fits(said_.src, src.kind)) {
      reject_piece(where_.call, index, "its memory contradicts the cudaMemcpyKind");
    }
    if (__builtin_add_overflow(total_, piece.bytes, &total_) || total_ > PTRDIFF_MAX) {
      reject_piece(where_.call, index, "the sizes up to here add up to more than can be addressed");
    }

    const bool on_gpu = dst.kind == memory_kind::device || src.kind == memory_kind::device;
    const bool managed = dst.kind == memory_kind::managed || src.kind == memory_kind::managed;
    const piece_class sort{dst.kind, src.kind, where_.is_local(dst) && where_.is_local(src),
                           on_gpu && !managed && reaches(dst, dst_) && reaches(src, src_), false};
    if (continues(pending_, piece) && sort == pending_sort_ && sort.local &&
        holds_too(dst_, pending_.dst) && holds_too(src_, pending_.src)) {
      pending_.bytes += piece.bytes;
      return;
    }
    file_pending(left);
    pending_ = piece;
    pending_sort_ = sort;
  }

  [[nodiscard]] bool reaches(const memory_info& side, const memory_map::entry& known) const {
    return side.kind == memory_kind::pinned ? known.alias_shift.has_value()
                                            : where_.shares_context(side);
  }

  /// Whether one copy can go from `earlier` on into that memory.
  static bool holds_too(const memory_map::entry& known, const std::byte* earlier) {
    return known.found.kind == memory_kind::pageable || known.valid.contains(address_of(earlier));
  }

  void file_pending(std::size_t left) {
    if (pending_.bytes == 0) return;
    piece_class sort = pending_sort_;
    sort.large = pending_.bytes >= tuning::min_dma_part;
    auto found = std::find_if(groups_.begin(), groups_.end(),
                              [&](const group& each) { return each.sort == sort; });
    if (found == groups_.end()) {
      found = groups_.insert(found, {sort, {}});
      // Most batches have one class, and memory that is reserved in vain is never touched.
      if (groups_.size() == 1) found->pieces.reserve(left + 1);
    }
    if (sort.src == memory_kind::pageable && sort.dst == memory_kind::device) {
      found->pieces.add(pending_, pending_.dst);
    } else if (sort.dst == memory_kind::pageable && sort.src == memory_kind::device) {
      found->pieces.add(pending_, pending_.src);
    } else {
      found->pieces.add(pending_);
    }
  }

  const venue& where_;
  memory_map memory_;
  claims said_;
  memory_map::entry dst_{};  // Those of the last piece.
  memory_map::entry src_{};
  byte_copy pending_{};  // It may yet grow.
  piece_class pending_sort_{};
  std::size_t total_ = 0;
  std::vector<group> groups_;
};

CUFERRY_PER_BINARY inline std::unique_ptr<in_flight> submit_batch(const char* call,
                                                                  const segment* pieces,
                                                                  std::size_t count,
                                                                  cudaMemcpyKind kind,
                                                                  const options& how, mode wait) {
  const claims said = claims_of(call, kind);
  const segment* const first =
      std::find_if(pieces, pieces + count, [](const segment& each) { return each.bytes != 0; });
  if (first == pieces + count) return nullptr;
  if (!is_valid(*first)) {
    reject_piece(call, static_cast<std::size_t>(first - pieces), fault_of(*first));
  }
  if (count == 1 && kind == cudaMemcpyDefault) {
    return submit(call, first->dst, first->src, first->bytes, how, wait);
  }

  // The first piece chooses the GPU for a default stream, as a lone copy would.
  int device = -1;
  bool stays_local = false;
  if (is_default_stream(how.stream)) {
    const memory_info dst = inspect(first->dst, first->bytes);
    const memory_info src = inspect(first->src, first->bytes);
    device = device_of(dst, src);
    stays_local = has_pageable(dst, src);
  }
  const venue where(call, how, wait, device, stays_local);
  return batch(where, pieces, count, said).run();
}

}  // namespace detail
CUFERRY_NAMESPACE_END
