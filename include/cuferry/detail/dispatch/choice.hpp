#pragma once

#include <cuferry/detail/call/context.hpp>
#include <cuferry/detail/routing/route.hpp>
#include <cuferry/detail/shapes/shape.hpp>
#include <cuferry/detail/staging/pending_downloads.hpp>
#include <cuferry/route.hpp>

#include <cstddef>
#include <optional>

CUFERRY_DETAIL_BEGIN

/// How one shape travels. The choice depends on the state of the stream and on other traffic, so it
/// is made afresh each time that the shape is copied.
struct choice {
  copy_method method;
  route via;
  std::size_t yield_bytes;  ///< The bytes of DMA between two yields; zero for never.
  const char* reason;       ///< Why that route was chosen, for `explain`.
  /// The stream is idle, so an `_async` call finishes the host's part of the copy before it
  /// returns, as a blocking call would.
  bool in_call = false;
  /// For `copy_method::driver`: the driver may read the source at once, and go on with the upload
  /// after the call. Otherwise the call waits for the stream both before and after the copy.
  bool at_once = false;
};

/// Collects the engine's facts for `choose_route`. Some of them take CUDA calls, so it leaves out
/// those that `choose_route` would not look at for this copy.
inline engine_facts gather_facts(const call_context& call, const shape& what,
                                 const copy_facts& copy) {
  engine_state& engine = *call.engine;
  engine_facts known;
  const bool adapts = !call.capturing && minds_traffic(copy);
  if (!copy.crosses_link() || (!adapts && copy.wanted != route::kernel)) return known;
  known.has_kernels = engine.kernels.loaded(call.kernels);
  known.reachable = what.kernel_reaches(call);
  if (!known.has_kernels || !adapts) return known;

  const direction way = copy.way();
  const lag_history lags = engine.lags.of(way);
  known.kernel_is_fast = engine.kernels.fast(way);
  known.kernel_lags = lags.kernel_lags(lag_history::clock::now());
  known.favourite = lags.favourite();
  known.own_bulk_ahead = engine.bulk.any_dma(
      engine.one_copy_engine ? std::nullopt : std::optional(way), id_of(call.options.stream));
  return known;
}

/// Whether a flat upload can be handed to the driver at once, ahead of the stream's earlier work.
/// The policy must allow reading the source now, and the source must be small enough for the driver
/// to buffer it without waiting for the stream.
inline bool may_read_at_once(const call_context& call, address_range source) {
  // The driver's own pageable downloads block, so programs rely on an upload seeing the bytes of an
  // earlier download. An `_async` download of ours may not have written those bytes yet.
  return call.options.read_now && source.end - source.start <= tuning::max_buffered_upload &&
         !pending_downloads::instance().may_write(source);
}

/// Whether an `_async` call on an idle stream should do a pageable copy as a blocking call would.
inline bool is_better_in_call(const call_context& call, const copy_facts& copy) {
  if (copy.urgency == priority::urgent) {
    return copy.src == memory_kind::pageable && copy.bytes <= tuning::max_inline_upload &&
           copy.is_flat();
  }
  if (copy.bytes < tuning::max_copy_in_call) return true;
  if (call.options.read_now && copy.src == memory_kind::pageable) return true;
  return !call.engine->shares_memory && !call.engine->staging_pays(copy);
}

/// Chooses the method and the route for `what`, which is `alone` if its call copies nothing else.
inline choice choose(const call_context& call, const shape& what, bool alone) {
  copy_facts copy = what.facts;
  // A graph can be launched beside other traffic than there is now, and after an engine that it
  // doesn't keep has gone. So a captured copy doesn't yield, and its route ignores the traffic.
  if (call.capturing && copy.wanted != route::kernel && !copy.needs_kernel) {
    return {copy.passes_through_cpu() ? copy_method::staged : copy_method::direct, route::dma, 0,
            "a captured copy goes by DMA, unless a kernel is asked for"};
  }
  engine_state& engine = *call.engine;
  const bool awake = engine.host->workers.low_latency();
  bool in_call = false;
  bool is_plain_upload = false;
  if (!copy.blocking && alone && what.local && copy.crosses_link() && copy.passes_through_cpu() &&
      !copy.needs_kernel && copy.wanted != route::kernel) {
    is_plain_upload = copy.way() == direction::upload && what.plain_source;
    const bool may_read = is_plain_upload && may_read_at_once(call, *what.plain_source);
    // Asking whether the stream is idle takes microseconds. Skip that for an upload which may be
    // read now and is too small to stage, because the driver gets it whatever the answer.
    const bool worth_asking = !may_read || copy.bytes >= copy.least_staged(awake);
    in_call = worth_asking && is_better_in_call(call, copy) &&
              is_idle(call.options.stream, engine.events);
    if (may_read && !in_call) {
      return {copy_method::driver, route::dma, 0, "the source may be read now", false, true};
    }
    copy.blocking = in_call;
  }
  const auto [via, reason] = choose_route(copy, gather_facts(call, what, copy));
  const copy_method method =
      choose_method(copy, via, awake, [&] { return engine.staging_pays(copy); });
  const bool can_yield = what.local && !call.capturing && method != copy_method::driver;
  return {method, via,     can_yield ? yield_bytes(copy, via, engine.link_rate) : 0,
          reason, in_call, in_call && is_plain_upload};
}

CUFERRY_DETAIL_END
