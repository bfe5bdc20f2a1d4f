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

CUresult call::enqueue(CUstream handle, action run) {
  CUstream_st* const stream = resolve(handle);
  if (stream == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
  if (stream->context->status != CUDA_SUCCESS) return stream->context->status;
  if (stream->captured) {
    stream->captured->push_back(std::move(run));
    return CUDA_SUCCESS;
  }
  // A full queue keeps other threads out too.
  stream->queue->enqueue(std::move(run), implicit_dependencies(*stream)).wait();
  return CUDA_SUCCESS;
}

CUresult call::copy(void* dst, const void* src, std::size_t bytes, CUstream handle) {
  const address_space& memory = state().memory;
  std::byte* const to = memory.resolve(dst, bytes);
  const std::byte* const from = memory.resolve(src, bytes);
  if (to == nullptr || from == nullptr) return CUDA_ERROR_INVALID_VALUE;
  if (memory.find(src) == nullptr && memory.find(dst) != nullptr) {
    return enqueue(handle, [to, early = std::vector<std::byte>(from, from + bytes)] {
      std::memcpy(to, early.data(), early.size());
    });
  }
  if (CUstream_st* const stream = resolve(handle)) {
    stream->dma_run += bytes;
    stream->longest_dma_run = std::max(stream->longest_dma_run, stream->dma_run);
  }
  const CUresult status = enqueue(handle, [=, delay = settings().dma_delay] {
    std::this_thread::sleep_for(delay);
    std::memcpy(to, from, bytes);
  });
  return status == CUDA_SUCCESS && memory.find(dst) == nullptr ? synchronize(handle) : status;
}

CUresult call::synchronize(CUstream handle) {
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
  return wait(*stream->context, points);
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

bool context_active(int device) {
  const call locked;
  return state().contexts.at(static_cast<std::size_t>(device)).id != 0;
}

std::size_t registered_bytes() {
  const call locked;
  return state().memory.registered_bytes();
}

std::size_t live_events() {
  const call locked;
  return state().events.size();
}

}  // namespace model
