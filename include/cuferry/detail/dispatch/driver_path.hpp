#pragma once

// The path for copies that staging would not speed up: the driver does them itself.
//
// Small blocking copies with the default policy take this path through the `try_` functions, before
// any engine is looked up or any plan is made. After a pause, the cache misses of those two steps
// alone would make such a copy measurably slower than the driver's own call.

#include <cuferry/detail/call/options.hpp>
#include <cuferry/detail/common/tuning.hpp>
#include <cuferry/detail/cpu/line_copy.hpp>
#include <cuferry/detail/cuda/device.hpp>
#include <cuferry/detail/cuda/driver_copy.hpp>
#include <cuferry/detail/engine/default_engines.hpp>
#include <cuferry/detail/engine/operation.hpp>
#include <cuferry/detail/pinned/region.hpp>
#include <cuferry/detail/routing/route.hpp>
#include <cuferry/detail/shapes/shape.hpp>
#include <cuferry/detail/shapes/validate.hpp>
#include <cuferry/segment.hpp>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>
#include <mutex>
#include <optional>

CUFERRY_DETAIL_BEGIN

/// Has the driver copy a shape on a stream that has drained, and waits until it has arrived.
inline void copy_by_driver(const shape& what, CUstream stream) {
  drain_on_failure(stream, [&] { what.copy_without_staging(stream); });
  synchronize(stream);
}

/// Hands the driver a flat pageable upload. On return the driver has read all of the source, and
/// the data reaches the device in stream order.
inline operation upload_by_driver(engine_state& engine, const shape& what, CUstream stream) {
  event_pool::event done = engine.events.take();
  what.copy_without_staging(stream);
  drain_on_failure(stream, [&] { record(done, stream); });
  return {engine.owner, std::move(done)};
}

inline constexpr std::size_t never_staged_bytes =
    std::min(tuning::min_staged_upload, tuning::min_staged_download);

/// Whether the policy and the default engines would do no more with a flat copy of `bytes` than a
/// plain `cudaMemcpy` does.
inline bool is_plain(const call_options& options, std::size_t bytes) {
  if (options.mode != call_mode::blocking || options.engine != nullptr) return false;
  if (options.wanted == route::kernel || options.urgency != priority::normal) return false;
  return bytes < tuning::min_low_latency_copy || !default_engines::low_latency();
}

/// Whether the copy would have to follow the default stream of another GPU than the current one.
inline bool involves_other_streams(const byte_copy& copy, CUstream stream) {
  if (driver().device_count == 1 || !is_default_stream(stream)) return false;
  CUdevice current = 0;
  if (driver().context_device(&current) != CUDA_SUCCESS) return true;
  const auto is_elsewhere = [&](const void* data) {
    const int device = allocation_at(data).device;
    return device >= 0 && device != current;
  };
  return is_elsewhere(copy.dst) || is_elsewhere(copy.src);
}

/// Runs `enqueue` and waits for the stream. Returns false if the stream doesn't suit this shortcut
/// or the driver refuses the copy. The caller then takes the full path, which either reports the
/// cause or finds another way.
///
/// If the copy may involve pageable memory, the stream must be idle. On a busy stream the driver
/// would read an upload's source too early, and would hold up other threads' CUDA calls while it
/// waits to do a download.
template <class Enqueue>
bool try_with_driver(CUstream stream, bool maybe_pageable, const Enqueue& enqueue) {
  const relaxed_capture relaxed;
  if (!is_simple(stream)) return false;
  // On the legacy stream the driver can read even a small pinned source during the call, before the
  // other streams that the legacy one follows have written it.
  const bool must_be_idle = maybe_pageable || stream == CU_STREAM_LEGACY;
  if (must_be_idle && driver().stream_query(stream) != CUDA_SUCCESS) return false;
  const bool enqueued = enqueue();
  return driver().stream_synchronize(stream) == CUDA_SUCCESS && enqueued;
}

inline bool try_enqueue(const byte_copy& copy, CUstream stream) {
  return driver().memcpy_async(address_of(copy.dst), address_of(copy.src), copy.bytes, stream) ==
         CUDA_SUCCESS;
}

/// Uploads pageable memory by way of one shared pinned buffer, and returns whether it did. The
/// driver sends small pageable uploads among the stream's commands, and for the largest of those,
/// DMA from a pinned copy is faster. But DMA can wait behind other streams' large copies, so after
/// one slow upload this function declines for a while.
inline bool try_bounced_upload(const byte_copy& copy, CUstream stream) {
  using clock = std::chrono::steady_clock;
  struct bounce_buffer {
    std::mutex mutex;  // Guards the members below. A thread that finds it locked declines.
    std::optional<pinned_region> memory;
    clock::time_point declines_until;
  };
  static auto* const bounce = new bounce_buffer;
  if (copy.bytes < tuning::min_bounced_upload || copy.bytes > tuning::max_inline_upload ||
      allocation_at(copy.src).kind != memory_kind::pageable ||
      allocation_at(copy.dst).kind != memory_kind::device) {
    return false;
  }
  const std::unique_lock lock(bounce->mutex, std::try_to_lock);
  auto start = clock::now();
  if (!lock || start < bounce->declines_until) return false;
  const bool copied = try_with_driver(stream, true, [&] {
    try {
      if (!bounce->memory || !bounce->memory->is_pinned()) {
        bounce->memory.emplace(context::of_device(current_device), tuning::max_inline_upload);
        start = clock::now();
      }
    } catch (const error&) {
      bounce->declines_until = start + tuning::lag_memory;
      return false;
    }
    copy_lines(caching::bypass, bounce->memory->data(), copy.src, copy.bytes);
    finish_lines();
    return try_enqueue({copy.dst, bounce->memory->data(), copy.bytes}, stream);
  });
  if (copied && clock::now() - start > tuning::tolerable_lag) {
    bounce->declines_until = start + tuning::lag_memory;
  }
  return copied;
}

inline bool try_plain_copy(const byte_copy& copy, CUstream stream) {
  if (involves_other_streams(copy, stream)) return false;
  if (try_bounced_upload(copy, stream)) return true;
  if (stream == CU_STREAM_LEGACY) return try_legacy_copy(copy);
  return try_with_driver(stream, true, [&] { return try_enqueue(copy, stream); });
}

/// Hands the driver a batch that is so short that sorting its pieces would cost more than it gains.
/// Returns whether that copied the batch. The pieces must have been validated.
inline bool try_plain_batch(const segment* pieces, std::size_t count, CUstream stream) {
  if (count > tuning::max_plain_batch) return false;
  std::array<byte_copy, tuning::max_plain_batch> list{};
  std::size_t bytes = 0;
  for (std::size_t i = 0; i < count; ++i) {
    if (pieces[i].bytes == 0) return false;
    list.at(i) = as_bytes(pieces[i]);
    bytes += pieces[i].bytes;
    if (bytes >= never_staged_bytes || involves_other_streams(list.at(i), stream)) return false;
  }
  // Look-ups take time, so the first piece's kinds of memory stand for all pieces in choosing
  // between a batch call and a loop. Tiny uploads go as a batch whatever their source is, so for
  // those the source isn't looked up.
  const allocation dst = allocation_at(pieces->dst);
  const bool tiny = bytes <= count * tuning::max_batched_inline && !is_default_stream(stream);
  allocation src{{}, dst.kind == memory_kind::device ? memory_kind::pinned : memory_kind::device};
  if (dst.kind == memory_kind::device ? !tiny : dst.kind != memory_kind::pageable)
    src = allocation_at(pieces->src);
  const bool all_known = std::all_of(pieces, pieces + count, [&](const segment& each) {
    return dst.range.contains(address_of(each.dst)) && src.range.contains(address_of(each.src));
  });

  copy_facts like{dst.kind, src.kind, bytes, true};
  like.driver_calls = count;
  const bool batched = !is_default_stream(stream) && batch_beats_loop(like);
  if (!batched &&
      (like.has(memory_kind::pageable) ? may_be_staged(like) : !suits_dma(count, bytes, false))) {
    return false;
  }
  return try_with_driver(stream, !all_known, [&] {
    if (batched && batches_copies(current_context_device())) {
      return enqueue_batch(list.data(), count, stream) == CUDA_SUCCESS;
    }
    return std::all_of(list.begin(), list.begin() + count,
                       [&](const byte_copy& each) { return try_enqueue(each, stream); });
  });
}

CUFERRY_DETAIL_END
