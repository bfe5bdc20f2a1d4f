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
      : where_(where), memory_(where, count) {
    memory_map::region dst;
    memory_map::region src;
    byte_copy run{};  // The last piece, which may yet grow.
    piece_class run_sort;
    std::size_t total = 0;
    for (std::size_t i = 0; i < count; ++i) {
      if (pieces[i].bytes == 0) continue;
      if (!is_valid(pieces[i])) reject_piece(where.call, i, fault_of(pieces[i]));
      const byte_copy piece = as_bytes(pieces[i]);
      total += piece.bytes;
      if (total > PTRDIFF_MAX) reject_piece(where.call, i, "the sum of the sizes overflows");
      memory_.find(dst, piece.dst, piece.bytes, said.dst == claim::host);
      memory_.find(src, piece.src, piece.bytes, said.src == claim::host);
      const piece_class sort(dst.sort_of(piece.dst, piece.bytes),
                             src.sort_of(piece.src, piece.bytes));
      if (!fits(said.dst, sort.dst()) || !fits(said.src, sort.src())) {
        reject_piece(where.call, i, "its memory contradicts the cudaMemcpyKind");
      }
      if (continues(run, piece) && sort == run_sort && sort.by() != reach::driver &&
          holds_too(dst, run.dst) && holds_too(src, run.src)) {
        run.bytes += piece.bytes;
        continue;
      }
      if (run.bytes != 0) file(run, run_sort.of_size(run.bytes), count);
      run = piece;
      run_sort = sort;
    }
    file(run, run_sort.of_size(run.bytes), 1);
  }

  CUFERRY_PER_BINARY std::unique_ptr<in_flight> run() {
    std::list<piece_cargo> loads;
    for (auto& [sort, pieces] : groups_)
      loads.emplace_back(where_, memory_, sort, std::move(pieces));
    dispatch carrier(where_, std::any_of(loads.begin(), loads.end(), [](const cargo& each) {
                       return each.facts.passes_through_cpu();
                     }));
    for (const piece_cargo& load : loads) carrier.start(load);
    return carrier.finish();
  }

 private:
  struct group {
    piece_class sort;
    piece_list pieces;
  };

  /// Whether one copy can go from `earlier` on into that region.
  static bool holds_too(const memory_map::region& later, const std::byte* earlier) {
    return later.is_pageable() || later.starts.contains(address_of(earlier));
  }

  void file(byte_copy piece, piece_class sort, std::size_t most) {
    auto found = groups_.begin();
    while (found != groups_.end() && !(found->sort == sort)) ++found;
    if (found == groups_.end()) {
      found = groups_.insert(found, {sort, {}});
      // Most batches have one class, and memory that is reserved in vain is never touched.
      if (groups_.size() == 1) found->pieces.reserve(most);
    }
    if (sort.has(memory_kind::pageable) && sort.has(memory_kind::device)) {
      found->pieces.add(piece, sort.dst() == memory_kind::device ? piece.dst : piece.src);
    } else {
      found->pieces.add(piece);
    }
  }

  const venue& where_;
  memory_map memory_;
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
  // So few pieces get looked up or handed to the driver anyway, and then `kind` is of no use.
  if (count == 1) return submit(call, first->dst, first->src, first->bytes, how, wait);
  if (is_plain(how, wait) && try_plain_batch(pieces, count, how.stream)) return nullptr;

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
