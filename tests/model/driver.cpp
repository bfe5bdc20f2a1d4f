// The driver calls, which cuferry finds through cuGetProcAddress.

#include <cuferry/detail/common/copy_types.hpp>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <map>
#include <string>
#include <thread>
#include <vector>

#include "model.hpp"
#include "state.hpp"

namespace model {
namespace {

void* to_pointer(CUdeviceptr address) {
  return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
}

template <class T, class Value>
CUresult give(T* result, Value value) {
  *result = static_cast<T>(value);
  return CUDA_SUCCESS;
}

CUctx_st* live_context() {
  CUctx_st* const context = this_thread().contexts.back();
  return context != nullptr && context->id != 0 ? context : nullptr;
}

CUresult driver_version(call&, int* version) { return give(version, CUDA_VERSION); }

CUresult device_count(call&, int* count) { return give(count, state().contexts.size()); }

CUresult device_get(call&, CUdevice* device, int ordinal) {
  return ordinal == 0 || ordinal == 1 ? give(device, ordinal) : CUDA_ERROR_INVALID_DEVICE;
}

CUresult device_attribute(call&, int* value, CUdevice_attribute attribute, CUdevice) {
  if (attribute == CU_DEVICE_ATTRIBUTE_ASYNC_ENGINE_COUNT)
    return give(value, settings().copy_engines);
  if (attribute == CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM)
    return give(value, settings().batch_copies);
  return give(value,
              attribute == CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES &&
                  settings().shares_host_memory);
}

CUresult device_pci_id(call&, char* text, int size, CUdevice device) {
  std::snprintf(text, static_cast<std::size_t>(size), "FFFF:FF:%02X.0", device);
  return CUDA_SUCCESS;
}

CUresult primary_state(call&, CUdevice device, unsigned*, int* active) {
  return give(active, state().contexts.at(static_cast<std::size_t>(device)).id != 0);
}

CUresult primary_retain(call& api, CUcontext* context, CUdevice device) {
  return give(context, &api.activate(device));
}

CUresult primary_release(call&, CUdevice) { return CUDA_SUCCESS; }

CUresult context_current(call&, CUcontext* context) {
  return give(context, this_thread().contexts.back());
}

CUresult context_device(call&, CUdevice* device) {
  return live_context() != nullptr ? give(device, live_context()->device)
                                   : CUDA_ERROR_INVALID_CONTEXT;
}

CUresult context_id(call&, CUcontext context, unsigned long long* id) {
  return context->id != 0 ? give(id, context->id) : CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

CUresult context_push(call&, CUcontext context) {
  this_thread().contexts.push_back(context);
  return CUDA_SUCCESS;
}

CUresult context_pop(call&, CUcontext* context) {
  *context = this_thread().contexts.back();
  this_thread().contexts.pop_back();
  return CUDA_SUCCESS;
}

CUresult context_synchronize(call& api) {
  if (live_context() == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
  return api.wait(*live_context(), call::ends_of(*live_context()));
}

CUresult exchange_capture_mode(call&, CUstreamCaptureMode* mode) {
  std::swap(*mode, this_thread().capture_mode);
  return CUDA_SUCCESS;
}

CUresult pointer_attributes(call&, unsigned count, const CUpointer_attribute* attributes,
                            void** values, CUdeviceptr address) {
  ++state().pointer_queries;
  const allocation* const found = state().memory.find(to_pointer(address));
  if (found == nullptr) return CUDA_SUCCESS;
  const bool host = found->type == kind::pinned || found->type == kind::registered;
  for (unsigned i = 0; i < count; ++i) {
    switch (attributes[i]) {
      case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        give(static_cast<unsigned*>(values[i]), host ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE);
        break;
      case CU_POINTER_ATTRIBUTE_IS_MANAGED:
        give(static_cast<unsigned*>(values[i]), found->type == kind::managed);
        break;
      case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
        give(static_cast<int*>(values[i]), found->device);
        break;
      case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
        give(static_cast<CUdeviceptr*>(values[i]), reinterpret_cast<std::uintptr_t>(found->start));
        break;
      case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
        give(static_cast<std::size_t*>(values[i]), found->bytes);
        break;
      case CU_POINTER_ATTRIBUTE_CONTEXT:
        give(static_cast<CUcontext*>(values[i]),
             &state().contexts.at(static_cast<std::size_t>(found->device)));
        break;
      default:
        return CUDA_ERROR_NOT_SUPPORTED;
    }
  }
  return CUDA_SUCCESS;
}

/// Only this call tells of mappings and access, and only where the machine does.
CUresult pointer_attribute(call&, void* value, CUpointer_attribute attribute, CUdeviceptr address) {
  const allocation* const found = state().memory.find(to_pointer(address));
  if (found == nullptr || !settings().tells_mappings) return CUDA_ERROR_INVALID_VALUE;
  if (attribute == CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR) {
    return give(static_cast<CUdeviceptr*>(value), reinterpret_cast<std::uintptr_t>(found->start));
  }
  if (attribute == CU_POINTER_ATTRIBUTE_MAPPING_SIZE) {
    return give(static_cast<std::size_t*>(value), found->bytes);
  }
  if (attribute != CU_POINTER_ATTRIBUTE_ACCESS_FLAGS) return CUDA_ERROR_NOT_SUPPORTED;
  return give(static_cast<unsigned*>(value), found->read_only
                                                 ? CU_POINTER_ATTRIBUTE_ACCESS_FLAG_READ
                                                 : CU_POINTER_ATTRIBUTE_ACCESS_FLAG_READWRITE);
}

CUresult device_allocate(call&, CUdeviceptr* address, std::size_t bytes) {
  if (live_context() == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
  if (settings().device_full) return CUDA_ERROR_OUT_OF_MEMORY;
  const void* const memory = state().memory.allocate(kind::device, live_context()->device, bytes);
  return give(address, reinterpret_cast<std::uintptr_t>(memory));
}

CUresult device_free(call& api, CUdeviceptr address) { return api.free(to_pointer(address)); }

CUresult host_register(call& api, void* start, std::size_t bytes, unsigned flags) {
  if (live_context() == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
  if (api.breaks_a_capture()) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  return state().memory.add_registration(live_context()->device, start, bytes, flags);
}

CUresult host_unregister(call& api, void* start) {
  api.breaks_a_capture();
  return api.free(start);
}

CUresult host_device_pointer(call&, CUdeviceptr* alias, void* pointer, unsigned) {
  if (state().memory.find(pointer) == nullptr) return CUDA_ERROR_INVALID_VALUE;
  return give(alias, reinterpret_cast<std::uintptr_t>(pointer) | alias_bit);
}

CUresult memcpy_async(call& api, CUdeviceptr dst, CUdeviceptr src, std::size_t bytes,
                      CUstream stream) {
  return api.copy(to_pointer(dst), to_pointer(src), bytes, stream);
}

CUresult memcpy_2d_async(call& api, const CUDA_MEMCPY2D* given, CUstream stream) {
  const rows shape{given->dstPitch, given->srcPitch, given->WidthInBytes, given->Height};
  for (const std::size_t pitch : {shape.dst_pitch, shape.src_pitch}) {
    if (pitch < shape.width || pitch > INT32_MAX) return CUDA_ERROR_INVALID_VALUE;
  }
  return api.copy(to_pointer(given->dstDevice), to_pointer(given->srcDevice), shape, stream);
}

CUresult memcpy_batch_async(call& api, const CUdeviceptr* dsts, const CUdeviceptr* srcs,
                            const std::size_t* sizes, std::size_t count, const void*,
                            const std::size_t*, std::size_t, std::size_t*, CUstream stream) {
  if (!settings().batch_copies) return CUDA_ERROR_ILLEGAL_ADDRESS;
  if (stream == CU_STREAM_LEGACY || api.resolve(stream)->captured) return CUDA_ERROR_INVALID_VALUE;
  std::vector<cuferry::detail::byte_copy> copies;
  for (std::size_t i = 0; i < count; ++i) {
    const auto& copy = copies.emplace_back(cuferry::detail::byte_copy{
        state().memory.resolve(to_pointer(dsts[i]), sizes[i]),
        state().memory.resolve(to_pointer(srcs[i]), sizes[i]), sizes[i]});
    if (copy.dst == nullptr || copy.src == nullptr) return CUDA_ERROR_INVALID_VALUE;
    api.count_dma(stream, to_pointer(dsts[i]), sizes[i]);
  }
  return api.enqueue(stream, [copies] {
    for (const auto& copy : copies) std::memcpy(copy.dst, copy.src, copy.bytes);
  });
}

CUresult memcpy_blocking(call& api, CUdeviceptr dst, CUdeviceptr src, std::size_t bytes) {
  const CUresult status = api.synchronize(CU_STREAM_LEGACY);
  return status == CUDA_SUCCESS ? memcpy_async(api, dst, src, bytes, CU_STREAM_LEGACY) : status;
}

CUresult stream_create(call& api, CUstream* stream, unsigned flags, int) {
  if (live_context() == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
  CUstream_st& created = api.add_stream(*live_context(), flags != CU_STREAM_NON_BLOCKING);
  created.is_private = true;
  return give(stream, &created);
}

CUresult stream_destroy(call&, CUstream stream) {
  stream->destroy();
  return CUDA_SUCCESS;
}

CUresult stream_context(call& api, CUstream handle, CUcontext* context) {
  const CUstream_st* const stream = api.resolve(handle);
  return stream != nullptr ? give(context, stream->context) : CUDA_ERROR_INVALID_CONTEXT;
}

bool ruins_capture(CUstream_st* asked_about) {
  if (asked_about == nullptr || !asked_about->captured) return false;
  asked_about->capture_broken = true;
  return true;
}

CUresult stream_id(call& api, CUstream handle, unsigned long long* id) {
  CUstream_st* const stream = api.resolve(handle);
  if (ruins_capture(stream)) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  return stream != nullptr ? give(id, stream->id) : CUDA_ERROR_INVALID_CONTEXT;
}

CUresult stream_flags(call& api, CUstream handle, unsigned* flags) {
  CUstream_st* const stream = api.resolve(handle);
  if (ruins_capture(stream)) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  if (stream == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
  return give(flags, stream->blocking ? CU_STREAM_DEFAULT : CU_STREAM_NON_BLOCKING);
}

CUresult stream_is_capturing(call& api, CUstream handle, CUstreamCaptureStatus* status) {
  const CUstream_st* const stream = api.resolve(handle);
  if (stream == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
  const auto& all = stream->context->streams;
  const auto involves_legacy = [](const CUstream_st& each) {
    return each.blocking && each.captured;
  };
  if (stream == &all.front() && std::any_of(all.begin(), all.end(), involves_legacy)) {
    return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
  }
  return give(status,
              stream->captured ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE);
}

/// While it is being captured, a stream stands for its graph.
CUresult stream_capture_info(call& api, CUstream handle, CUstreamCaptureStatus* status,
                             cuuint64_t* id, CUgraph* graph, const CUgraphNode**, std::size_t*) {
  *id = api.resolve(handle)->capture_id;
  *graph = reinterpret_cast<CUgraph>(api.resolve(handle));
  return stream_is_capturing(api, handle, status);
}

CUresult launch_host_function(call& api, CUstream stream, CUhostFn function, void* argument) {
  return api.enqueue(stream, [=] { function(argument); });
}

CUresult user_object_create(call&, CUuserObject* made, void* object, CUhostFn destroy, unsigned,
                            unsigned) {
  return give(made, new CUuserObject_st{{object, destroy}});
}

CUresult user_object_release(call&, CUuserObject object, unsigned) {
  delete object;
  return CUDA_SUCCESS;
}

CUresult graph_retain(call& api, CUgraph graph, CUuserObject object, unsigned, unsigned) {
  return api.enqueue(reinterpret_cast<CUstream>(graph), [kept = object->held] {});
}

void run_mem_op(const CUstreamBatchMemOpParams& op, const CUctx_st& context) {
  auto& flag =
      *static_cast<std::atomic<std::uint32_t>*>(to_pointer(op.waitValue.address & ~alias_bit));
  if (op.operation == CU_STREAM_MEM_OP_WRITE_VALUE_32) {
    if (context.status == CUDA_SUCCESS) flag.store(op.writeValue.value, std::memory_order_release);
    return;
  }
  while (context.status == CUDA_SUCCESS &&
         static_cast<std::int32_t>(flag.load(std::memory_order_acquire) - op.waitValue.value) < 0) {
    std::this_thread::sleep_for(std::chrono::microseconds(20));
  }
}

CUresult stream_mem_ops(call& api, CUstream handle, unsigned count, CUstreamBatchMemOpParams* first,
                        unsigned) {
  if (!settings().wait_values) return CUDA_ERROR_NOT_SUPPORTED;
  const std::vector ops(first, first + count);
  for (const auto& op : ops) {
    const CUdeviceptr alias = op.waitValue.address;
    if (state().memory.find(to_pointer(alias ^ alias_bit)) == nullptr) {
      return CUDA_ERROR_INVALID_VALUE;
    }
  }
  CUstream_st* const stream = api.resolve(handle);
  if (stream == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
  if (ops.back().operation == CU_STREAM_MEM_OP_WAIT_VALUE_32) stream->dma_run = 0;
  return api.enqueue(handle, [ops, context = stream->context] {
    for (const auto& op : ops) run_mem_op(op, *context);
  });
}

CUresult stream_query(call& api, CUstream stream) { return api.query(stream); }

CUresult stream_synchronize(call& api, CUstream stream) { return api.synchronize(stream); }

CUresult stream_wait_event(call& api, CUstream stream, CUevent event, unsigned) {
  // A stream that follows another may be held, so a launch on it must not wait for its kernel.
  if (CUstream_st* const follower = api.resolve(stream)) follower->is_private = false;
  return api.enqueue(stream, [point = event->point] { point.wait(); });
}

CUresult stream_green_context(call& api, CUstream handle, void** green) {
  CUstream_st* const stream = api.resolve(handle);
  if (stream == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
  // Asking the legacy stream involves all the blocking ones.
  for (CUstream_st& each : stream->context->streams) {
    if (&each == stream || (handle == CU_STREAM_LEGACY && each.blocking)) ruins_capture(&each);
  }
  return give(green, nullptr);
}

CUresult event_create(call&, CUevent* event, unsigned flags) {
  if (live_context() == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
  const bool timed = (flags & CU_EVENT_DISABLE_TIMING) == 0;
  return give(event, &state().events.emplace_back(CUevent_st{live_context(), {}, {}, timed}));
}

CUresult event_destroy(call&, CUevent event) {
  state().events.remove_if([&](const CUevent_st& each) { return &each == event; });
  return CUDA_SUCCESS;
}

CUresult event_record(call& api, CUevent event, CUstream handle) {
  CUstream_st* const stream = api.resolve(handle);
  if (stream == nullptr || stream->context != event->context) return CUDA_ERROR_INVALID_HANDLE;
  if (event->timed && stream->last_dma) ++stream->stamps_after_dma[*stream->last_dma];
  event->time = std::make_shared<std::chrono::steady_clock::time_point>();
  // As on a real driver, a plain event takes no place in the queue, and an idle stream has passed
  // it.
  if (!event->timed && !stream->captured && call::is_idle(*stream)) {
    event->point = {};
    return CUDA_SUCCESS;
  }
  const CUresult status = api.enqueue(
      handle, [time = event->time] { *time = std::chrono::steady_clock::now(); }, event->timed);
  event->point = stream->queue->end();
  return status;
}

CUresult event_query(call& api, CUevent event) {
  if (api.breaks_a_capture()) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  return event->point.reached() ? event->context->status.load() : CUDA_ERROR_NOT_READY;
}

CUresult event_elapsed(call&, float* milliseconds, CUevent start, CUevent end) {
  if (!start->time || !end->time) return CUDA_ERROR_INVALID_HANDLE;
  if (!start->point.reached() || !end->point.reached()) return CUDA_ERROR_NOT_READY;
  return give(milliseconds,
              std::chrono::duration<float, std::milli>(*end->time - *start->time).count());
}

CUresult event_synchronize(call& api, CUevent event) {
  if (api.breaks_a_capture()) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  return api.wait(*event->context, {event->point});
}

/// Turns one of the functions above into an entry point that locks, and fails on request.
template <auto Function>
struct entry;

template <class... Args, CUresult (*Function)(call&, Args...)>
struct entry<Function> {
  static inline const char* name = nullptr;
  static inline bool can_fail = false;

  /// Whoever polls must leave the CPU to the threads that stand in for the GPU.
  static CUresult invoke(Args... args) {
    const CUresult status = invoke_locked(args...);
    if (status == CUDA_ERROR_NOT_READY) std::this_thread::yield();
    return status;
  }

  static CUresult invoke_locked(Args... args) {
    call api;
    if (can_fail && api.is_to_fail(name)) return CUDA_ERROR_UNKNOWN;
    return Function(api, args...);
  }
};

template <auto Function>
std::pair<const std::string, void*> fallible(const char* name, bool can_fail = true) {
  entry<Function>::name = name;
  entry<Function>::can_fail = can_fail;
  return {name, reinterpret_cast<void*>(&entry<Function>::invoke)};
}

/// For calls that undo or observe, which fail only along with their context.
template <auto Function>
std::pair<const std::string, void*> reliable(const char* name) {
  return fallible<Function>(name, false);
}

}  // namespace

void* driver_entry_point(const std::string& name) {
  static const auto* const table = new std::map<std::string, void*>{
      fallible<driver_version>("cuDriverGetVersion"),
      reliable<device_count>("cuDeviceGetCount"),
      fallible<device_get>("cuDeviceGet"),
      fallible<device_attribute>("cuDeviceGetAttribute"),
      fallible<device_pci_id>("cuDeviceGetPCIBusId"),
      fallible<primary_state>("cuDevicePrimaryCtxGetState"),
      fallible<primary_retain>("cuDevicePrimaryCtxRetain"),
      reliable<primary_release>("cuDevicePrimaryCtxRelease"),
      fallible<context_current>("cuCtxGetCurrent"),
      fallible<context_device>("cuCtxGetDevice"),
      reliable<context_id>("cuCtxGetId"),
      fallible<context_push>("cuCtxPushCurrent"),
      reliable<context_pop>("cuCtxPopCurrent"),
      reliable<context_synchronize>("cuCtxSynchronize"),
      reliable<exchange_capture_mode>("cuThreadExchangeStreamCaptureMode"),
      fallible<pointer_attribute>("cuPointerGetAttribute"),
      fallible<pointer_attributes>("cuPointerGetAttributes"),
      fallible<device_allocate>("cuMemAlloc"),
      reliable<device_free>("cuMemFree"),
      fallible<host_register>("cuMemHostRegister"),
      reliable<host_unregister>("cuMemHostUnregister"),
      fallible<host_device_pointer>("cuMemHostGetDevicePointer"),
      fallible<memcpy_blocking>("cuMemcpy"),
      fallible<memcpy_async>("cuMemcpyAsync"),
      fallible<memcpy_2d_async>("cuMemcpy2DAsync"),
      fallible<memcpy_batch_async>("cuMemcpyBatchAsync"),
      fallible<stream_create>("cuStreamCreateWithPriority"),
      reliable<stream_destroy>("cuStreamDestroy"),
      fallible<stream_context>("cuStreamGetCtx"),
      reliable<stream_flags>("cuStreamGetFlags"),
      fallible<stream_id>("cuStreamGetId"),
      fallible<stream_is_capturing>("cuStreamIsCapturing"),
      fallible<stream_mem_ops>("cuStreamBatchMemOp"),
      fallible<stream_query>("cuStreamQuery"),
      reliable<stream_synchronize>("cuStreamSynchronize"),
      fallible<stream_wait_event>("cuStreamWaitEvent"),
      reliable<stream_green_context>("cuStreamGetGreenCtx"),
      fallible<stream_capture_info>("cuStreamGetCaptureInfo"),
      fallible<launch_host_function>("cuLaunchHostFunc"),
      fallible<user_object_create>("cuUserObjectCreate"),
      reliable<user_object_release>("cuUserObjectRelease"),
      fallible<graph_retain>("cuGraphRetainUserObject"),
      fallible<event_create>("cuEventCreate"),
      reliable<event_destroy>("cuEventDestroy"),
      fallible<event_record>("cuEventRecord"),
      fallible<event_elapsed>("cuEventElapsedTime"),
      reliable<event_query>("cuEventQuery"),
      fallible<event_synchronize>("cuEventSynchronize"),
  };
  const auto found = table->find(name);
  return found != table->end() ? found->second : nullptr;
}

}  // namespace model

// It is weak, so that a stand-in for the driver's library can add to it.
// NOLINTNEXTLINE(readability-identifier-naming, readability-inconsistent-*)
__attribute__((weak)) CUresult cuGetProcAddress(const char* name, void** address, int, cuuint64_t,
                                                CUdriverProcAddressQueryResult*) {
  *address = model::driver_entry_point(name);
  return *address != nullptr ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}
