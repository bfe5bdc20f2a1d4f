#include "decision.hpp"

#include <cstddef>

namespace run {
namespace {

/// The driver takes an async upload up to this size into a buffer, without waiting for the stream.
constexpr std::size_t max_buffered_upload = std::size_t{2} << 20;

/// Whether the driver's async call returns only once the stream's earlier work has run. CUDA leaves
/// that open, so this is what driver 580 was seen to do.
bool driver_waits_for(const piece& part, bool is_upload) {
  switch (part.order) {
    case access_order::usual:
      return !is_upload || part.bytes() > max_buffered_upload;
    case access_order::stream:
      return is_upload;
    case access_order::during_call:
      return !is_upload;
    default:
      return false;
  }
}

std::size_t span_of(const piece& part, const side& own) {
  return (part.depth - 1) * own.plane_pitch + (part.height - 1) * own.row_pitch + part.width;
}

/// What the pieces of a call have in common.
struct survey {
  /// Gives `verdict::cuferry` unless this piece rules that out.
  verdict add(const piece& part) {
    const allocation dst = memory_of(part.dst);
    const allocation src = memory_of(part.src);
    const bool is_upload = src.kind == memory_kind::pageable;
    const allocation& far = is_upload ? dst : src;
    if ((is_upload ? src : dst).kind != memory_kind::pageable || far.kind != memory_kind::device) {
      return device < 0 ? verdict::not_pageable : verdict::mixed;
    }
    const side& on_device = is_upload ? part.dst : part.src;
    const side& on_host = is_upload ? part.src : part.dst;
    if (!part.is_ordinary || part.bytes() == 0 || on_device.kind == stated_kind::host ||
        on_host.kind == stated_kind::device ||
        span_of(part, on_device) > far.end - on_device.address) {
      return verdict::unusual;
    }
    if (device >= 0 && device != far.device) return verdict::other_context;
    device = far.device;
    has_download = has_download || !is_upload;
    driver_waits = driver_waits || driver_waits_for(part, is_upload);
    return verdict::cuferry;
  }

  int device = -1;
  bool has_download = false;
  bool driver_waits = false;
};

}  // namespace

allocation memory_of(const side& given) {
  return given.kind == stated_kind::array ? allocation{memory_kind::array}
                                          : allocation_at(given.address);
}

decision decide(const request& call, bool is_off) {
  survey pieces;
  for (std::size_t i = 0; i < call.count; ++i) {
    const verdict found = pieces.add(call.piece_at(call.call, i));
    if (found != verdict::cuferry) return {found};
  }
  if (call.is_small) return {verdict::small};
  if (is_off) return {verdict::off};

  const stream_state state = state_of(call.stream);
  if (state == stream_state::captured) return {verdict::captured};
  CUdevice current = -1;
  driver().context_device(&current);
  if (state == stream_state::foreign || current != pieces.device) return {verdict::other_context};

  if (!call.is_async || pieces.driver_waits) return {verdict::cuferry, true};
  // A program may hold its stream shut until this call has returned.
  if (!is_idle(call.stream)) return {verdict::would_wait};
  return {verdict::cuferry, pieces.has_download};
}

}  // namespace run
