#pragma once

#include <cuferry/core/route.hpp>
#include <cuferry/detail/pipeline/cargo.hpp>
#include <cuferry/detail/pipeline/venue.hpp>
#include <cuferry/detail/plan/route.hpp>

#include <cstddef>
#include <optional>

CUFERRY_NAMESPACE_BEGIN
namespace detail {

struct decision {
  path way_there;
  route via;
  std::size_t yield_bytes;
  const char* reason;
};

/// Finds out only as much as `choose_route` will look at.
inline engine_facts gather_facts(const venue& where, const cargo& load) {
  engine_state& engine = *where.engine;
  engine_facts known;
  known.one_copy_engine = engine.one_copy_engine;
  const bool adapts = !where.capturing && minds_traffic(load.facts, known.one_copy_engine);
  if (!load.facts.crosses_link() || (!adapts && where.how.wanted != route::kernel)) return known;
  known.has_kernels = engine.kernels.usable(where.kernels);
  known.reachable = load.kernel_reaches();
  if (!known.has_kernels || !adapts) return known;

  const direction way = load.facts.way();
  const lag_history lags = engine.lags.of(way);
  known.kernel_is_fast = engine.kernels.fast(way);
  known.kernel_lags = lags.kernel_lags(lag_history::clock::now());
  known.favourite = lags.favourite();
  known.own_bulk_ahead = engine.bulk.any_dma(
      known.one_copy_engine ? std::nullopt : std::optional(way), id_of(where.how.stream));
  return known;
}

inline decision decide(const venue& where, const cargo& load) {
  // A graph outlives the engine's flags and today's traffic, so it gets no gates and no guesses.
  if (where.capturing && where.how.wanted != route::kernel && !load.facts.needs_kernel) {
    return {path::direct, route::dma, 0,
            "a captured copy is one DMA, unless a kernel is asked for"};
  }
  const route_choice choice = choose_route(load.facts, gather_facts(where, load));
  const path way_there = choose_path(load.facts, choice.via, where.engine->driver_suffices);
  const bool can_yield = load.local && way_there != path::after_stream && !where.capturing;
  return {way_there, choice.via,
          can_yield ? yield_bytes(load.facts, choice.via, where.engine->link_rate) : 0,
          choice.reason};
}

}  // namespace detail
CUFERRY_NAMESPACE_END
