#include "driver.hpp"

#include <array>
#include <type_traits>

namespace run {
namespace {

driver_api api;

}  // namespace

bool load_driver(PFN_cuGetProcAddress_v12000 find) {
  api.get_proc_address = find;
  const auto load = [find](auto& function, const char* name) {
    constexpr int signatures_of = 12000;
    void* address = nullptr;
    find(name, &address, signatures_of, CU_GET_PROC_ADDRESS_LEGACY_STREAM, nullptr);
    function = reinterpret_cast<std::remove_reference_t<decltype(function)>>(address);
    return address != nullptr;
  };
  return load(api.context_current, "cuCtxGetCurrent") &&
         load(api.context_device, "cuCtxGetDevice") && load(api.context_id, "cuCtxGetId") &&
         load(api.device_count, "cuDeviceGetCount") && load(api.event_create, "cuEventCreate") &&
         load(api.event_destroy, "cuEventDestroy") &&
         load(api.event_elapsed, "cuEventElapsedTime") && load(api.event_query, "cuEventQuery") &&
         load(api.event_record, "cuEventRecord") &&
         load(api.pointer_attributes, "cuPointerGetAttributes") &&
         load(api.stream_context, "cuStreamGetCtx") && load(api.stream_flags, "cuStreamGetFlags") &&
         load(api.stream_is_capturing, "cuStreamIsCapturing") &&
         load(api.stream_query, "cuStreamQuery") &&
         load(api.exchange_capture_mode, "cuThreadExchangeStreamCaptureMode");
}

const driver_api& driver() { return api; }

allocation allocation_at(std::uintptr_t address) {
  unsigned type = 0;
  unsigned managed = 0;
  int device = -1;
  CUdeviceptr start = 0;
  std::size_t size = 0;
  std::array attributes{CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
                        CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
                        CU_POINTER_ATTRIBUTE_RANGE_SIZE};
  std::array<void*, attributes.size()> values{&type, &managed, &device, &start, &size};
  if (api.pointer_attributes(attributes.size(), attributes.data(), values.data(), address) !=
      CUDA_SUCCESS) {
    return {memory_kind::unknown};
  }
  if (managed != 0) return {memory_kind::managed};
  if (type == CU_MEMORYTYPE_DEVICE) return {memory_kind::device, device, start + size};
  if (type == CU_MEMORYTYPE_HOST) return {memory_kind::pinned};
  // A range with no type is a reservation that has nothing mapped at this address.
  return {size == 0 ? memory_kind::pageable : memory_kind::unknown};
}

stream_state state_of(CUstream stream) {
  CUcontext current = nullptr;
  if (api.context_current(&current) != CUDA_SUCCESS || current == nullptr) {
    return stream_state::foreign;
  }
  // This comes before any other question about the stream, since those can ruin a capture.
  CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
  const CUresult status = api.stream_is_capturing(stream, &capture);
  if (status == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT || capture != CU_STREAM_CAPTURE_STATUS_NONE) {
    return stream_state::captured;
  }
  if (status != CUDA_SUCCESS) return stream_state::foreign;
  if (stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD) return stream_state::usable;
  CUcontext own = nullptr;
  api.stream_context(stream, &own);
  return own == current ? stream_state::usable : stream_state::foreign;
}

event record_event(CUstream stream, unsigned flags) {
  CUevent created = nullptr;
  if (api.event_create(&created, flags) != CUDA_SUCCESS) return nullptr;
  event owned(created);
  if (api.event_record(created, stream) != CUDA_SUCCESS) return nullptr;
  return owned;
}

bool is_idle(CUstream stream) {
  const relaxed_capture relaxed;
  unsigned flags = 0;
  if (stream != CU_STREAM_LEGACY && api.stream_flags(stream, &flags) == CUDA_SUCCESS &&
      (flags & CU_STREAM_NON_BLOCKING) != 0) {
    return api.stream_query(stream) == CUDA_SUCCESS;
  }
  // The legacy stream and the blocking ones follow each other's work, which only an event shows.
  const event reached = record_event(stream, CU_EVENT_DISABLE_TIMING);
  return reached && api.event_query(reached.get()) == CUDA_SUCCESS;
}

}  // namespace run
