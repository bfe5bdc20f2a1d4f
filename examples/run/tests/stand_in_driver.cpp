// With the CPU model, this makes a libcuda.so.1. Like the real one, it exports each copy call under
// its versioned names, and its cuGetProcAddress gives those same functions.

#include <cuda.h>
#include <cudaTypedefs.h>

#include <map>
#include <string>

#include "../preload/copy_calls.hpp"
#include "../preload/describe.hpp"
#include "model/model.hpp"

namespace run {
namespace {

template <class Function, class... Arguments>
CUresult on_model(const char* name, Arguments... arguments) {
  return reinterpret_cast<Function>(model::driver_entry_point(name))(arguments...);
}

CUresult copy_piece(const piece& part, CUstream stream) {
  if (!part.is_ordinary || part.dst.address == 0 || part.src.address == 0) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  if (part.rows() == 1) {
    return on_model<PFN_cuMemcpyAsync_v4000>("cuMemcpyAsync", part.dst.address, part.src.address,
                                             part.width, stream);
  }
  CUresult status = CUDA_SUCCESS;
  for (std::size_t z = 0; z < part.depth && status == CUDA_SUCCESS; ++z) {
    CUDA_MEMCPY2D plane{};
    plane.dstDevice = part.dst.address + z * part.dst.plane_pitch;
    plane.srcDevice = part.src.address + z * part.src.plane_pitch;
    plane.dstPitch = part.dst.row_pitch;
    plane.srcPitch = part.src.row_pitch;
    plane.WidthInBytes = part.width;
    plane.Height = part.height;
    status = on_model<PFN_cuMemcpy2DAsync_v3020>("cuMemcpy2DAsync", &plane, stream);
  }
  return status;
}

template <class Call>
CUresult copy(const Call& call, CUstream default_stream) {
  CUstream stream = call.when.stream != nullptr ? call.when.stream : default_stream;
  const auto wait_if_blocking = [&] {
    if (call.when.is_async) return CUDA_SUCCESS;
    return on_model<PFN_cuStreamSynchronize_v2000>("cuStreamSynchronize", stream);
  };
  CUresult status = call.count > 0 ? wait_if_blocking() : CUDA_ERROR_INVALID_VALUE;
  for (std::size_t i = 0; i < call.count && status == CUDA_SUCCESS; ++i) {
    status = copy_piece(call.piece_at(i), stream);
  }
  return status == CUDA_SUCCESS ? wait_if_blocking() : status;
}

}  // namespace

// NOLINTBEGIN(bugprone-macro-parentheses, misc-use-internal-linkage, readability-non-const-*)
#define DEFINE(identifier, symbol, default_stream, describe, parameters, arguments) \
  CUresult identifier parameters __asm__(symbol);                                   \
  CUresult identifier parameters { return copy(describe arguments, default_stream); }
#define DEFINE_BOTH(identifier, symbol, suffix, ...)        \
  DEFINE(identifier, symbol, CU_STREAM_LEGACY, __VA_ARGS__) \
  DEFINE(identifier##_per_thread, symbol suffix, CU_STREAM_PER_THREAD, __VA_ARGS__)
CUFERRY_RUN_COPY_CALLS(DEFINE_BOTH)

CUresult get_proc_address_11(const char*, void**, int, cuuint64_t) __asm__("cuGetProcAddress");
CUresult get_proc_address_11(const char* name, void** address, int version, cuuint64_t flags) {
  return cuGetProcAddress(name, address, version, flags, nullptr);
}
// NOLINTEND(bugprone-macro-parentheses, misc-use-internal-linkage, readability-non-const-*)

}  // namespace run

// NOLINTNEXTLINE(readability-identifier-naming, readability-inconsistent-*)
CUresult cuGetProcAddress(const char* name, void** address, int version, cuuint64_t flags,
                          CUdriverProcAddressQueryResult*) {
#define LIST(identifier, symbol, ...)         \
  {symbol,                                    \
   {reinterpret_cast<void*>(run::identifier), \
    reinterpret_cast<void*>(run::identifier##_per_thread)}},
  static const auto* const copies =
      new std::map<std::string, std::pair<void*, void*>>{CUFERRY_RUN_COPY_CALLS(LIST)};
  const std::string base = name;
  const bool is_old_batch = base.find("Batch") != std::string::npos && version < 13000;
  auto found = copies->find(is_old_batch ? base : base + "_v2");
  if (found == copies->end()) found = copies->find(base);
  if (found != copies->end()) {
    const bool per_thread = flags == CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM;
    *address = per_thread ? found->second.second : found->second.first;
  } else if (base == "cuGetProcAddress") {
    *address = version < 12000 ? reinterpret_cast<void*>(run::get_proc_address_11)
                               : reinterpret_cast<void*>(cuGetProcAddress);
  } else {
    *address = model::driver_entry_point(base);
  }
  return *address != nullptr ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}
