#pragma once

#include <cuferry/core/error.hpp>
#include <cuferry/core/route.hpp>
#include <cuferry/detail/cuda/pointer.hpp>
#include <cuferry/detail/cuda/stream.hpp>
#include <cuferry/detail/kernels/table.hpp>
#include <cuferry/detail/pipeline/default_engine.hpp>
#include <cuferry/detail/plan/route.hpp>

#include <cstddef>
#include <memory>
#include <optional>
#include <string>

CUFERRY_NAMESPACE_BEGIN
namespace detail {

/// What a `policy` holds.
struct options {
  CUstream stream = CU_STREAM_LEGACY;    ///< Never null.
  std::shared_ptr<engine_state> engine;  ///< Null for the default engine.
  route wanted = route::automatic;
  priority urgency = priority::normal;
  bool huge_pages = false;
};

enum class mode { blocking, async };

struct decision {
  path way_there;
  route via;
  std::size_t yield_bytes;
  const char* reason;
};

/// A valid, non-empty copy with all that can be found out about it, short of copying.
struct CUFERRY_PER_BINARY request {
  request(const char* name, const byte_copy& range, const options& policy, mode wait)
      : call(name),
        copy(range),
        how(policy),
        dst(inspect(copy.dst, copy.bytes)),
        src(inspect(copy.src, copy.bytes)),
        facts{dst.kind, src.kind, copy.bytes, wait == mode::blocking, how.wanted, how.urgency},
        home(choose_context()),
        engine(how.engine ? checked_engine() : default_engine_for(home)) {}

  /// Whether the device side is one allocation on the stream's device. Otherwise chunks and kernels
  /// could run unnoticed into a neighbour, where the driver can tell.
  [[nodiscard]] bool is_local() const {
    return device_side().device == engine->device && device_side().extent == copy.bytes;
  }

  /// `home` must be current.
  [[nodiscard]] decision decide() const {
    if (how.wanted == route::kernel) require_kernels();
    const route_choice choice = choose_route(facts, gather_facts());
    const path way_there = choose_path(facts, choice.via, engine->driver_suffices);
    const bool can_yield = is_local() && way_there != path::after_stream;
    return {way_there, choice.via,
            can_yield ? yield_bytes(facts, choice.via, engine->link_rate) : 0, choice.reason};
  }

  /// A graph outlives the engine's flags and today's traffic, so it gets no gates and no guesses.
  [[nodiscard]] decision decide_for_graph() const {
    if (how.wanted == route::kernel) return decide();
    return {path::direct, route::dma, 0,
            "a captured copy is one DMA, unless a kernel is asked for"};
  }

  const char* const call;
  const byte_copy copy;
  const options& how;
  const kernel_table* const kernels = registered_kernels();
  const memory_info dst;
  const memory_info src;
  copy_facts facts;
  /// Set if the caller's default stream is on another GPU than the memory. The copy then waits for
  /// it, and runs on the memory's default stream as a blocking one, which keeps the order of both.
  std::optional<context> detour;
  const context home;
  const std::shared_ptr<engine_state> engine;

 private:
  [[nodiscard]] const memory_info& device_side() const {
    return dst.kind == memory_kind::device ? dst : src;
  }

  context choose_context() {
    if (!is_default_stream(how.stream)) return context_of(how.stream);
    const int device = device_side().device;
    const auto current = context::current();
    if (!current) {
      // Not the runtime's choice of device 0, on which it would start a context.
      return device < 0 && how.engine ? how.engine->owner : context::of_device(device);
    }
    if (device < 0 || !facts.has(memory_kind::pageable) || device == current_context_device()) {
      return *current;
    }
    detour = current;
    facts.blocking = true;
    return context::of_device(device);
  }

  [[nodiscard]] std::shared_ptr<engine_state> checked_engine() const {
    if (how.engine->owner.id == home.id) return how.engine;
    if (!how.engine->owner.alive()) throw how.engine->reset_error();
    reject(call, "the engine serves device " + std::to_string(how.engine->device) +
                     ", but the stream belongs elsewhere");
  }

  void require_kernels() const {
    if (kernels == nullptr) {
      reject(call,
             "route::kernel needs the copy kernels; include <cuferry/cuferry.cuh> in a .cu file");
    }
    const cudaError_t status = engine->kernels.load(*kernels);
    if (status != cudaSuccess) throw cuda_error(status, "loading the copy kernels");
  }

  [[nodiscard]] engine_facts gather_facts() const {
    engine_facts known;
    known.one_copy_engine = engine->one_copy_engine;
    const bool adapts = minds_traffic(facts, known.one_copy_engine);
    if (!facts.crosses_link() || (!adapts && how.wanted != route::kernel)) return known;
    known.has_kernels = engine->kernels.usable(kernels);
    const direction way = facts.way();
    const bool own_context = device_side().owner == nullptr || device_side().owner == home.handle;
    known.reachable = is_local() && own_context &&
                      (facts.has(memory_kind::pageable) ||
                       is_mapped(way == direction::upload ? copy.src : copy.dst));
    if (!known.has_kernels || !adapts) return known;

    const lag_history lags = engine->lags.of(way);
    known.kernel_is_fast = engine->kernels.fast(way);
    known.kernel_lags = lags.kernel_lags(lag_history::clock::now());
    known.favourite = lags.favourite();
    known.own_bulk_ahead = engine->bulk.any_dma(
        known.one_copy_engine ? std::nullopt : std::optional(way), id_of(how.stream));
    return known;
  }
};

}  // namespace detail
CUFERRY_NAMESPACE_END
