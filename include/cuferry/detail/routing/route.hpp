#pragma once

#include <cuferry/detail/common/arithmetic.hpp>
#include <cuferry/detail/common/copy_types.hpp>
#include <cuferry/detail/common/tuning.hpp>
#include <cuferry/route.hpp>

#include <algorithm>
#include <chrono>
#include <cstddef>

CUFERRY_DETAIL_BEGIN

/// What the choice of a route and a method needs to know about one copy.
struct copy_facts {
  memory_kind dst;
  memory_kind src;
  std::size_t bytes;
  bool blocking;
  route wanted = route::automatic;
  priority urgency = priority::normal;
  /// The copy's shape calls for a kernel, and a loaded kernel can reach its memory.
  bool needs_kernel = false;
  bool needs_host = false;       ///< The CPU must reshape the data, even if no side is pageable.
  std::size_t driver_calls = 1;  ///< How many calls the driver would need for the copy.
  std::size_t driver_rows = 0;
  /// About how much longer the copy would take without a kernel.
  std::chrono::nanoseconds kernel_saving{};
  bool needs_workers = false;  ///< Both sides are on the host, and the caller must not wait.

  /// Whether the copy is *flat*: one plain driver call does it, with no rows and no reshaping.
  [[nodiscard]] bool is_flat() const {
    return driver_calls == 1 && driver_rows == 0 && !needs_kernel && !needs_host;
  }

  /// The size from which a blocking flat copy is staged.
  [[nodiscard]] std::size_t least_staged(bool workers_awake) const {
    if (workers_awake) return tuning::min_low_latency_copy;
    return way() == direction::upload ? tuning::min_staged_upload : tuning::min_staged_download;
  }

  [[nodiscard]] bool has(memory_kind kind) const { return dst == kind || src == kind; }

  [[nodiscard]] bool passes_through_cpu() const { return needs_host || has(memory_kind::pageable); }

  [[nodiscard]] bool crosses_link() const {
    return has(memory_kind::device) && (has(memory_kind::pageable) || has(memory_kind::pinned));
  }

  /// Whether the driver would send the data inline, among the stream's commands. Such a copy needs
  /// neither a copy engine nor an SM, so it doesn't wait behind other streams' large copies.
  [[nodiscard]] bool passes_inline() const {
    return blocking && src == memory_kind::pageable && bytes <= tuning::max_inline_upload &&
           driver_calls == 1 && driver_rows == 0;
  }

  /// Whether the driver might read a pinned source during the call, to send it among the stream's
  /// commands, instead of reading it when the stream gets to the copy.
  [[nodiscard]] bool may_be_read_early() const {
    return src == memory_kind::pinned && (bytes <= tuning::max_inline_upload || driver_calls > 1);
  }

  /// The direction, which has a meaning only for a copy that crosses the link.
  [[nodiscard]] direction way() const {
    return dst == memory_kind::device ? direction::upload : direction::download;
  }
};

/// What an engine knows about its kernels and its traffic, in the direction of one copy.
struct engine_facts {
  bool has_kernels = false;
  bool reachable = true;        ///< A kernel could reach all of this copy's memory.
  bool kernel_is_fast = false;  ///< A calibration found the kernels fast enough for large copies.
  /// The engine has a large DMA on another stream, and on the copy engine that this copy would use.
  bool own_bulk_ahead = false;
  bool kernel_lags = false;         ///< A kernel has lately kept an urgent copy waiting for an SM.
  route favourite = route::kernel;  ///< The route that has lately kept urgent copies waiting less.
};

/// Whether DMA moves `bytes`, split into `parts`, about as fast as a kernel would. The parts are
/// `batched` if one driver call takes them all.
inline bool suits_dma(std::size_t parts, std::size_t bytes, bool batched) {
  return parts <= (tuning::kernel_start_cost + bytes / tuning::kernel_loss) /
                      (batched ? tuning::batched_part_cost : tuning::dma_part_cost);
}

/// About how long DMA takes for that many calls and rows, beyond the time of their bytes.
inline std::chrono::nanoseconds dma_overhead(std::size_t calls, std::size_t rows) {
  // The cap prevents overflow, and still gives a time far longer than any call waits for an SM.
  constexpr std::size_t most = std::size_t{1} << 32;
  return tuning::dma_call_time * static_cast<long>(std::min(calls, most)) +
         tuning::dma_row_time * static_cast<long>(std::min(rows, most));
}

/// The kind that one side of a copy counts as, given the kind of the `other` side. Opposite
/// pageable memory, managed memory counts as device memory, so that the copy can be staged.
inline memory_kind kind_beside(memory_kind other, memory_kind own) {
  return own == memory_kind::managed && other == memory_kind::pageable ? memory_kind::device : own;
}

/// Whether the driver does the copy's parts sooner in one batch call than in a loop of calls. In a
/// batch the driver sends every small upload among the stream's commands, which is slow unless the
/// uploads are tiny.
inline bool batch_beats_loop(const copy_facts& copy) {
  const std::size_t each = copy.bytes / copy.driver_calls;
  if (copy.dst != memory_kind::device) return copy.dst != memory_kind::pageable;
  if (copy.src == memory_kind::pageable) return each <= tuning::max_batched_pageable;
  return copy.src != memory_kind::pinned || each <= tuning::max_batched_inline ||
         each > tuning::max_inline_pinned;
}

struct route_choice {
  route via;
  const char* reason;
};

/// Whether `choose_route` takes other traffic into account for this copy. Finding out about the
/// traffic takes CUDA calls, so callers skip that when this is false.
inline bool minds_traffic(const copy_facts& copy) {
  return copy.urgency == priority::urgent && copy.wanted == route::automatic &&
         !copy.passes_inline();
}

inline route_choice choose_route(const copy_facts& copy, const engine_facts& engine) {
  if (copy.needs_kernel) return {route::kernel, "DMA can't scatter or convert this"};
  if (!copy.crosses_link())
    return {route::dma, "only the driver copies between these kinds of memory"};
  if (copy.wanted == route::dma) return {route::dma, "the policy asks for DMA"};
  if (copy.wanted == route::automatic && copy.passes_inline()) {
    return {route::dma, "the driver sends a small pageable upload inline, which passes bulk"};
  }
  if (copy.wanted == route::automatic && !minds_traffic(copy)) {
    return {route::dma, "DMA is the default, because it leaves the SMs to other work"};
  }
  if (!engine.has_kernels) {
    return {route::dma,
            "no copy kernels are loaded; include <cuferry/cuferry.cuh> in a .cu file, and call "
            "prepare()"};
  }
  if (!engine.reachable) return {route::dma, "a kernel on this stream can't reach the memory"};
  if (copy.wanted == route::kernel) return {route::kernel, "the policy asks for a kernel"};
  if (copy.bytes > tuning::max_small_copy && !engine.kernel_is_fast) {
    return {route::dma, "the copy is large, and prepare() has not found the kernels fast here"};
  }
  if (engine.own_bulk_ahead && !engine.kernel_lags) {
    return {route::kernel, "DMA would wait behind this engine's bulk"};
  }
  if (engine.favourite == route::dma) return {route::dma, "kernels have lately waited for an SM"};
  return {route::kernel, "a kernel passes other copies, and has lately waited no longer than DMA"};
}

/// The ways in which a shape can travel. Files and callbacks take a fourth: see `pumped_path.hpp`.
enum class copy_method {
  driver,  ///< The driver copies pageable memory itself, on the calling thread.
  direct,  ///< DMA or a kernel goes straight between the two buffers, in stream order.
  staged,  ///< The workers copy between the caller's memory and a ring of pinned memory.
};

/// Chooses how a copy travels, given its route. `staging_pays()` tells whether staging can beat a
/// blocking driver call at the moment, and is called only if its answer decides the result.
template <class Pays>
copy_method choose_method(const copy_facts& copy, route via, bool workers_awake,
                          const Pays& staging_pays) {
  if (!copy.passes_through_cpu()) return copy_method::direct;
  if (!copy.crosses_link()) return copy.needs_workers ? copy_method::staged : copy_method::driver;
  if (!copy.blocking || via == route::kernel) return copy_method::staged;
  if (copy.urgency == priority::urgent)
    return copy.passes_inline() ? copy_method::driver : copy_method::staged;
  const bool upload = copy.way() == direction::upload;
  const std::size_t overhead =
      (copy.driver_calls - 1) * (upload ? tuning::upload_call_cost : tuning::download_call_cost) +
      copy.driver_rows * tuning::driver_row_cost;
  if (copy.bytes + overhead < copy.least_staged(workers_awake)) return copy_method::driver;
  return overhead > copy.bytes || staging_pays() ? copy_method::staged : copy_method::driver;
}

/// Whether an engine with the default settings may stage a blocking copy.
inline bool may_be_staged(const copy_facts& copy) {
  return choose_method(copy, route::dma, false, [] { return true; }) == copy_method::staged;
}

/// After how many bytes of DMA a copy *yields*, which lets other streams' copies use the copy
/// engine. Zero means never. `link_rate` is in bytes a second.
inline std::size_t yield_bytes(const copy_facts& copy, route via, double link_rate) {
  if (!copy.crosses_link() || via != route::dma || copy.urgency == priority::urgent) return 0;
  const std::chrono::duration<double> turn =
      copy.urgency == priority::background ? tuning::background_turn : tuning::normal_turn;
  return std::max(tuning::min_chunk,
                  floor_power_of_two(static_cast<std::size_t>(link_rate * turn.count())));
}

CUFERRY_DETAIL_END
