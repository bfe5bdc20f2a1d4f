#pragma once

#include <cuferry/detail/call/context.hpp>
#include <cuferry/detail/routing/route.hpp>
#include <cuferry/detail/shapes/shape.hpp>
#include <cuferry/detail/staging/pending_downloads.hpp>
#include <cuferry/route.hpp>

#include <cstddef>
#include <optional>

CUFERRY_NAMESPACE_BEGIN
namespace detail {

struct decision {
  copy_method method;
  route via;
  std::size_t yield_bytes;
  const char* reason;
  /// An `_async` call does all of the host's part itself, and needs no worker.
  bool in_call = false;
};

/// Finds out only as much as `choose_route` will look at.
inline engine_facts gather_facts(const call_context& where, const shape& what,
                                 const copy_facts& copy) {
  engine_state& engine = *where.engine;
  engine_facts known;
  const bool adapts = !where.capturing && minds_traffic(copy);
  if (!copy.crosses_link() || (!adapts && copy.wanted != route::kernel)) return known;
  known.has_kernels = engine.kernels.loaded(where.kernels);
  known.reachable = what.kernel_reaches(where);
  if (!known.has_kernels || !adapts) return known;

  const direction way = copy.way();
  const lag_history lags = engine.lags.of(way);
  known.kernel_is_fast = engine.kernels.fast(way);
  known.kernel_lags = lags.kernel_lags(lag_history::clock::now());
  known.favourite = lags.favourite();
  known.own_bulk_ahead = engine.bulk.any_dma(
      engine.one_copy_engine ? std::nullopt : std::optional(way), id_of(where.options.stream));
  return known;
}

/// Whether the driver may read a flat upload's source now, as the policy allows, without waiting.
inline bool may_read_at_once(const call_context& where, address_range source) {
  // The driver's own downloads block, so programs rely on an upload seeing an earlier download's
  // bytes. One of ours may still be pending.
  return where.options.read_now && source.end - source.start <= tuning::max_buffered_upload &&
         !pending_downloads::instance().may_write(source);
}

/// Whether an `_async` call on an idle stream should do a pageable copy as a blocking call would.
inline bool is_better_in_call(const call_context& where, const copy_facts& copy) {
  if (copy.urgency == priority::urgent) {
    return copy.src == memory_kind::pageable && copy.bytes <= tuning::max_inline_upload &&
           copy.is_flat();
  }
  if (copy.bytes < tuning::max_copy_in_call) return true;
  if (where.options.read_now && copy.src == memory_kind::pageable) return true;
  return !where.engine->shares_memory && !where.engine->staging_pays(copy);
}

/// A shape is `alone` if it is all that its call carries.
inline decision decide(const call_context& where, const shape& what, bool alone) {
  copy_facts copy = what.facts;
  // A graph outlives the engine's flags and today's traffic, so it gets no gates and no guesses.
  if (where.capturing && copy.wanted != route::kernel && !copy.needs_kernel) {
    return {copy_method::direct, route::dma, 0,
            "a captured copy is one DMA, unless a kernel is asked for"};
  }
  engine_state& engine = *where.engine;
  const bool awake = engine.host->workers.low_latency();
  bool in_call = false;
  bool leaves_upload = false;  // The driver may go on with it after the call.
  if (!copy.blocking && alone && what.local && copy.crosses_link() && copy.passes_through_cpu() &&
      !copy.needs_kernel && copy.wanted != route::kernel) {
    leaves_upload = copy.way() == direction::upload && what.plain_source;
    const bool at_once = leaves_upload && may_read_at_once(where, *what.plain_source);
    const bool worth_asking = !at_once || copy.bytes >= copy.least_staged(awake);
    in_call = worth_asking && is_better_in_call(where, copy) &&
              is_idle(where.options.stream, engine.events);
    if (at_once && !in_call)
      return {copy_method::driver_at_once, route::dma, 0, "the source may be read now"};
    copy.blocking = in_call;
  }
  const route_choice choice = choose_route(copy, gather_facts(where, what, copy));
  copy_method method =
      choose_method(copy, choice.via, awake, [&] { return engine.staging_pays(copy); });
  if (method == copy_method::driver_after_stream && in_call && leaves_upload)
    method = copy_method::driver_at_once;
  const bool can_yield = what.local && !where.capturing &&
                         (method == copy_method::direct || method == copy_method::staged);
  return {method, choice.via, can_yield ? yield_bytes(copy, choice.via, engine.link_rate) : 0,
          choice.reason, in_call};
}

}  // namespace detail
CUFERRY_NAMESPACE_END
