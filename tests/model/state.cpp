#include "state.hpp"

#include <algorithm>
#include <cstring>
#include <thread>
#include <utility>

#include "model.hpp"

namespace model {
namespace {

/// What a stream's next action follows besides the stream's own.
std::vector<marker> implicit_dependencies(const CUstream_st& stream) {
  const CUstream_st& legacy = stream.context->streams.front();
  std::vector<marker> points;
  for (const CUstream_st& other : stream.context->streams) {
    const bool ordered = &stream == &legacy ? other.blocking : stream.blocking && &other == &legacy;
    if (ordered && !other.queue->end().reached()) points.push_back(other.queue->end());
  }
  return points;
}

void copy_rows(std::byte* to, const std::byte* from, const rows& shape) {
  for (std::size_t row = 0; row < shape.height; ++row) {
    std::memcpy(to + row * shape.dst_pitch, from + row * shape.src_pitch, shape.width);
  }
}

}  // namespace

// These are never destroyed, because streams and static destructors use them during exit.
shared_state& state() {
  static auto* const shared = new shared_state;
  return *shared;
}

thread_state& this_thread() {
  static auto* const all = new std::list<thread_state>;
  thread_local thread_state* const mine = &all->emplace_back();
  return *mine;
}

// Being members of a call shows that these hold the lock.
// NOLINTBEGIN(readability-convert-member-functions-to-static)

CUctx_st& call::activate(int device) {
  CUctx_st& context = state().contexts.at(static_cast<std::size_t>(device));
  if (context.id == 0) {
    context.device = device;
    context.id = ++state().last_id;
    context.status = CUDA_SUCCESS;
    add_stream(context, true);
  }
  return context;
}

CUstream_st& call::add_stream(CUctx_st& context, bool blocking) {
  // A destroyed stream stays until it has drained.
  context.streams.remove_if(
      [](const CUstream_st& each) { return each.destroyed && each.queue->end().reached(); });
  const unsigned long long id = ++state().last_id;
  const auto seed = static_cast<std::uint32_t>(settings().seed + id);
  return context.streams.emplace_back(
      CUstream_st{&context, id, blocking, stream::start(context.status, seed), std::nullopt});
}

CUstream_st* call::resolve(CUstream handle) {
  if (handle != nullptr && handle != CU_STREAM_LEGACY && handle != CU_STREAM_PER_THREAD) {
    return handle;
  }
  CUctx_st* const context = this_thread().contexts.back();
  if (context == nullptr || context->id == 0) return nullptr;
  if (handle != CU_STREAM_PER_THREAD) return &context->streams.front();
  CUstream_st*& mine = this_thread().streams[context->id];
  if (mine == nullptr) mine = &add_stream(*context, true);
  return mine;
}

CUresult call::enqueue(CUstream handle, action run, bool takes_room) {
  CUstream_st* const stream = resolve(handle);
  if (stream == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
  if (stream->context->status != CUDA_SUCCESS) return stream->context->status;
  if (stream->captured) {
    stream->captured->push_back(std::move(run));
    return CUDA_SUCCESS;
  }
  // A full queue keeps other threads out too.
  stream->queue->enqueue(std::move(run), implicit_dependencies(*stream), takes_room).wait();
  return CUDA_SUCCESS;
}

bool call::is_idle(const CUstream_st& stream) {
  return stream.context->status == CUDA_SUCCESS && stream.queue->end().reached() &&
         implicit_dependencies(stream).empty();
}

CUresult call::copy(void* dst, const void* src, const rows& shape, CUstream handle) {
  const address_space& memory = state().memory;
  const auto span = [&](std::size_t pitch) { return (shape.height - 1) * pitch + shape.width; };
  std::byte* const to = memory.resolve(dst, span(shape.dst_pitch));
  const std::byte* const from = memory.resolve(src, span(shape.src_pitch));
  if (to == nullptr || from == nullptr) return CUDA_ERROR_INVALID_VALUE;
  if (memory.find(dst) != nullptr && memory.find(dst)->read_only) return CUDA_ERROR_INVALID_VALUE;
  const CUstream_st* const stream = resolve(handle);
  if (stream != nullptr && stream->captured)
    return enqueue(handle, [=] { copy_rows(to, from, shape); });
  if (reads_early(dst, src, shape.width * shape.height, handle)) {
    std::vector<std::byte> early(shape.width * shape.height);
    copy_rows(early.data(), from, {shape.width, shape.src_pitch, shape.width, shape.height});
    return enqueue(handle, [to, shape, bytes = std::move(early)] {
      copy_rows(to, bytes.data(), {shape.dst_pitch, shape.width, shape.width, shape.height});
    });
  }
  count_dma(handle, dst, shape.width * shape.height);
  const allocation* const source = memory.find(src);
  const allocation* const target = memory.find(dst);
  const bool by_kernel = source != nullptr && target != nullptr && source->type == kind::device &&
                         target->type == kind::device && source->device == target->device;
  const CUresult status = enqueue(handle, [=, delay = settings().dma_delay] {
    std::this_thread::sleep_for(delay);
    if (by_kernel) take_sm();
    copy_rows(to, from, shape);
  });
  if (by_kernel && status == CUDA_SUCCESS) hurry_if_private(handle);
  return status == CUDA_SUCCESS && memory.find(dst) == nullptr ? synchronize(handle) : status;
}

void call::hurry_if_private(CUstream handle) {
  if (!resolve(handle)->is_private || state().sms_held) return;
  synchronize(handle);
}

bool call::reads_early(const void* dst, const void* src, std::size_t bytes, CUstream handle) {
  const allocation* const from = state().memory.find(src);
  if (from == nullptr) return state().memory.find(dst) != nullptr;
  const allocation* const to = state().memory.find(dst);
  const CUstream_st* const stream = resolve(handle);
  return from->type != kind::device && from->type != kind::managed && to != nullptr &&
         to->type == kind::device && bytes <= 24'000 && stream != nullptr &&
         stream->queue->end().reached();
}

void call::count_dma(CUstream handle, const void* dst, std::size_t bytes) {
  if (CUstream_st* const stream = resolve(handle)) {
    const allocation* const to = state().memory.find(dst);
    stream->last_dma =
        to != nullptr && to->type == kind::device ? cudaMemcpyHostToDevice : cudaMemcpyDeviceToHost;
    stream->dma_run += bytes;
    stream->longest_dma_run = std::max(stream->longest_dma_run, stream->dma_run);
  }
}

CUresult call::reach_end(CUstream handle, bool waits) {
  CUstream_st* const stream = resolve(handle);
  if (stream == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
  if (stream->captured) {
    stream->capture_broken = true;
    return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  }
  // As on a real driver, the legacy stream waits for the others, but they don't wait for it.
  std::vector<marker> points;
  if (stream == &stream->context->streams.front()) points = implicit_dependencies(*stream);
  points.push_back(stream->queue->end());
  const bool reached = std::all_of(points.begin(), points.end(), std::mem_fn(&marker::reached));
  return waits || reached ? wait(*stream->context, points) : CUDA_ERROR_NOT_READY;
}

CUresult call::wait(const CUctx_st& context, const std::vector<marker>& points) {
  lock_.unlock();
  for (const marker& point : points) point.wait();
  lock_.lock();
  return context.status;
}

void call::drain() {
  for (CUctx_st& context : state().contexts) {
    for (const marker& end : ends_of(context)) end.wait();
  }
}

CUresult call::free(void* pointer) {
  if (pointer == nullptr) return CUDA_SUCCESS;
  drain();
  return state().memory.remove(pointer);
}

bool call::is_to_fail(const char* name) {
  if (state().calls_until_failure == 0 || --state().calls_until_failure > 0) return false;
  state().failed_call = name;
  return true;
}

bool call::breaks_a_capture() {
  if (this_thread().capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return false;
  bool broke = false;
  for (CUctx_st& context : state().contexts) {
    for (CUstream_st& stream : context.streams) {
      if (stream.captured) broke = stream.capture_broken = true;
    }
  }
  return broke;
}

// NOLINTEND(readability-convert-member-functions-to-static)

std::vector<marker> call::ends_of(CUctx_st& context) {
  std::vector<marker> ends;
  ends.reserve(context.streams.size());
  for (const CUstream_st& stream : context.streams) ends.push_back(stream.queue->end());
  return ends;
}

void take_sm() {
  if (state().blocks_until_held.fetch_sub(1) <= 0) wait_for_free_sms();
}

void wait_for_free_sms() {
  while (state().sms_held) std::this_thread::sleep_for(std::chrono::microseconds(100));
}

sm_hold::sm_hold(int blocks_first) {
  state().blocks_until_held = blocks_first;
  state().sms_held = true;
}

sm_hold::~sm_hold() { state().sms_held = false; }

bool kernels_loaded(int device) {
  const call locked;
  const CUctx_st& context = state().contexts.at(static_cast<std::size_t>(device));
  return context.id != 0 && context.kernels_loaded_for == context.id;
}

machine& settings() {
  static machine current;
  return current;
}

void fail_call(int nth) {
  const call locked;
  state().calls_until_failure = nth;
  state().failed_call.clear();
}

std::string failed_call() {
  const call locked;
  return state().failed_call;
}

void raise_fault() {
  const call locked;
  this_thread().contexts.back()->status = CUDA_ERROR_ILLEGAL_ADDRESS;
}

std::size_t longest_dma_run(cudaStream_t stream) {
  const call locked;
  return stream->longest_dma_run;
}

std::size_t stamps_after_dma(cudaStream_t stream, cudaMemcpyKind way) {
  const call locked;
  return stream->stamps_after_dma[way];
}

bool is_running() { return inside_model::depth > 0; }

bool context_active(int device) {
  const call locked;
  return state().contexts.at(static_cast<std::size_t>(device)).id != 0;
}

std::size_t registered_bytes() {
  const call locked;
  return state().memory.registered_bytes();
}

std::size_t pointer_queries() {
  const call locked;
  return state().pointer_queries;
}

std::size_t live_events() {
  const call locked;
  return state().events.size();
}

}  // namespace model
