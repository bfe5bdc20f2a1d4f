#pragma once

#include <cuferry/detail/common/failure.hpp>
#include <cuferry/detail/machine/cpu_budget.hpp>
#include <cuferry/detail/os/process.hpp>

#include <cuda.h>
#include <cudaTypedefs.h>
#include <cuda_runtime_api.h>

#include <dlfcn.h>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <string>

CUFERRY_DETAIL_BEGIN

/// Takes a `CUresult` or a `cudaError_t`, which give one number to one failure.
CUFERRY_COLD inline error cuda_error(int status, const std::string& doing) {
  return {status, cuda_category(), text("cuferry: %s", doing.c_str())};
}

[[noreturn]] CUFERRY_COLD inline void fail(int status, const char* doing) {
  throw cuda_error(status, doing);
}

inline void check(CUresult status, const char* doing) {
  if (status != CUDA_SUCCESS) fail(status, doing);
}

/// Makes a runtime call, and takes its failure back out of the caller's last error if it can.
template <class Call>
cudaError_t keeping_last_error(const Call& runtime_call) {
  const cudaError_t before = cudaPeekAtLastError();
  const cudaError_t status = runtime_call();
  if (status != cudaSuccess && before == cudaSuccess) cudaGetLastError();
  return status;
}

// Null unless the program links to the driver's library itself. A weak reference must be static.
static CUresult linked_get_proc_address(const char*, void**, int, cuuint64_t,
                                        CUdriverProcAddressQueryResult*)
    __attribute__((weakref("cuGetProcAddress_v2")));

/// The driver's own way to look up its functions. The runtime's can't be trusted with that: a
/// shared runtime may be older or newer than our headers, and then picks other signatures.
CUFERRY_COLD inline PFN_cuGetProcAddress_v12000 find_get_proc_address() {
  if (linked_get_proc_address != nullptr) return linked_get_proc_address;
  void* const library = ::dlopen("libcuda.so.1", RTLD_NOW);
  void* const found = library != nullptr ? ::dlsym(library, "cuGetProcAddress_v2") : nullptr;
  if (found == nullptr) fail(cudaErrorInsufficientDriver, "found no driver for CUDA 12 or later");
  return reinterpret_cast<PFN_cuGetProcAddress_v12000>(found);
}

/// A driver function, with the signature that it had in that version of CUDA.
CUFERRY_COLD inline void* entry_point(const char* name, int version = 12000) {
  void* address = nullptr;
  CUdriverProcAddressQueryResult ignored{};
  find_get_proc_address()(name, &address, version, CU_GET_PROC_ADDRESS_LEGACY_STREAM, &ignored);
  if (address == nullptr) {
    throw cuda_error(cudaErrorInsufficientDriver, text("the CUDA driver lacks %s", name));
  }
  return address;
}

inline constexpr int green_context_version = 12040;
inline constexpr int batch_version = 12080;

/// Every CUDA call that cuferry makes, but for its kernels. Driver calls, unlike the runtime's,
/// never change the caller's last error and never create a context on the side.
struct driver_api {
#define CUFERRY_ENTRY(member, name, version) \
  PFN_##name##_v##version member = reinterpret_cast<PFN_##name##_v##version>(entry_point(#name))

  CUFERRY_ENTRY(driver_version, cuDriverGetVersion, 2020);
  CUFERRY_ENTRY(device_get, cuDeviceGet, 2000);
  CUFERRY_ENTRY(device_attribute, cuDeviceGetAttribute, 2000);
  CUFERRY_ENTRY(device_pci_id, cuDeviceGetPCIBusId, 4010);
  CUFERRY_ENTRY(primary_state, cuDevicePrimaryCtxGetState, 7000);
  CUFERRY_ENTRY(primary_retain, cuDevicePrimaryCtxRetain, 7000);
  CUFERRY_ENTRY(primary_release, cuDevicePrimaryCtxRelease, 11000);
  CUFERRY_ENTRY(context_current, cuCtxGetCurrent, 4000);
  CUFERRY_ENTRY(context_device, cuCtxGetDevice, 2000);
  CUFERRY_ENTRY(context_id, cuCtxGetId, 12000);
  CUFERRY_ENTRY(context_push, cuCtxPushCurrent, 4000);
  CUFERRY_ENTRY(context_pop, cuCtxPopCurrent, 4000);
  CUFERRY_ENTRY(context_synchronize, cuCtxSynchronize, 2000);
  CUFERRY_ENTRY(exchange_capture_mode, cuThreadExchangeStreamCaptureMode, 10010);
  CUFERRY_ENTRY(pointer_attribute, cuPointerGetAttribute, 4000);
  CUFERRY_ENTRY(pointer_attributes, cuPointerGetAttributes, 7000);
  CUFERRY_ENTRY(device_allocate, cuMemAlloc, 3020);
  CUFERRY_ENTRY(device_free, cuMemFree, 3020);
  CUFERRY_ENTRY(host_register, cuMemHostRegister, 6050);
  CUFERRY_ENTRY(host_unregister, cuMemHostUnregister, 4000);
  CUFERRY_ENTRY(host_device_pointer, cuMemHostGetDevicePointer, 3020);
  CUFERRY_ENTRY(memcpy_blocking, cuMemcpy, 4000);
  CUFERRY_ENTRY(memcpy_async, cuMemcpyAsync, 4000);
  CUFERRY_ENTRY(memcpy_2d_async, cuMemcpy2DAsync, 3020);
  CUFERRY_ENTRY(stream_create, cuStreamCreateWithPriority, 5050);
  CUFERRY_ENTRY(stream_destroy, cuStreamDestroy, 4000);
  CUFERRY_ENTRY(stream_context, cuStreamGetCtx, 9020);
  CUFERRY_ENTRY(stream_flags, cuStreamGetFlags, 5050);
  CUFERRY_ENTRY(stream_id, cuStreamGetId, 12000);
  CUFERRY_ENTRY(stream_is_capturing, cuStreamIsCapturing, 10000);
  CUFERRY_ENTRY(stream_mem_ops, cuStreamBatchMemOp, 11070);
  CUFERRY_ENTRY(stream_query, cuStreamQuery, 2000);
  CUFERRY_ENTRY(stream_synchronize, cuStreamSynchronize, 2000);
  CUFERRY_ENTRY(stream_wait_event, cuStreamWaitEvent, 3020);
  CUFERRY_ENTRY(stream_capture_info, cuStreamGetCaptureInfo, 11030);
  CUFERRY_ENTRY(launch_host_function, cuLaunchHostFunc, 10000);
  CUFERRY_ENTRY(user_object_create, cuUserObjectCreate, 11030);
  CUFERRY_ENTRY(user_object_release, cuUserObjectRelease, 11030);
  CUFERRY_ENTRY(graph_retain, cuGraphRetainUserObject, 11030);
  CUFERRY_ENTRY(event_create, cuEventCreate, 2000);
  CUFERRY_ENTRY(event_destroy, cuEventDestroy, 4000);
  CUFERRY_ENTRY(event_record, cuEventRecord, 2000);
  CUFERRY_ENTRY(event_elapsed, cuEventElapsedTime, 2000);
  CUFERRY_ENTRY(event_query, cuEventQuery, 2000);
  CUFERRY_ENTRY(event_synchronize, cuEventSynchronize, 2000);

#undef CUFERRY_ENTRY

  /// Null before CUDA 12.8, whose headers lack its types too.
  CUresult (*memcpy_batch_async)(const CUdeviceptr* dsts, const CUdeviceptr* srcs,
                                 const std::size_t* sizes, std::size_t count,
                                 const void* attributes, const std::size_t* attribute_starts,
                                 std::size_t attribute_count, std::size_t* failed,
                                 CUstream stream) = nullptr;

  /// Null before CUDA 12.4, which has no green contexts.
  CUresult (*stream_green_context)(CUstream stream, void** green) = nullptr;

  int device_count = 0;
};

CUFERRY_COLD inline driver_api load_driver() {
  // This starts the runtime and the driver, so that their exit handlers run after ours.
  int devices = 0;
  const cudaError_t status = cudaGetDeviceCount(&devices);
  if (status != cudaSuccess) fail(status, "found no usable CUDA driver or device");
  driver_api loaded;
  loaded.device_count = devices;
  int version = 0;
  check(loaded.driver_version(&version), "asking for the driver's version");
  if (std::min(version, CUDA_VERSION) >= batch_version) {
    loaded.memcpy_batch_async = reinterpret_cast<decltype(loaded.memcpy_batch_async)>(
        entry_point("cuMemcpyBatchAsync", batch_version));
  }
  if (version >= green_context_version) {
    loaded.stream_green_context = reinterpret_cast<decltype(loaded.stream_green_context)>(
        entry_point("cuStreamGetGreenCtx", green_context_version));
  }
  process::watch();
  return loaded;
}

CUFERRY_COLD inline const driver_api* start_driver() {
  // These two take the dynamic loader's lock, so they come before any lock or guard of ours.
  process::watch_forks();
  openmp_cpus();
  static const driver_api api = load_driver();
  return &api;
}

/// @throws error if there is no driver or device, or this is a forked child.
CUFERRY_OUT_OF_LINE inline const driver_api& driver() {
  process::refuse_forked_child();
  static std::atomic<const driver_api*> api{nullptr};
  if (api == nullptr) api = start_driver();
  return *api;
}

CUFERRY_DETAIL_END
