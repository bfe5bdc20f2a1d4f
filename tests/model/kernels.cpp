// Stands in for <cuferry/cuferry.cuh>: host loops over the kernels' own per-thread logic.

#include <cuferry/detail/kernels/table.hpp>
#include <cuferry/kernels.hpp>

#include <cstdint>
#include <thread>

#include "model.hpp"
#include "state.hpp"

namespace model {
namespace {

using cuferry::detail::kernel_copy;

/// Null unless a kernel could reach the range through that address.
std::byte* reach(const std::byte* address, std::size_t bytes) {
  const auto number = reinterpret_cast<std::uintptr_t>(address);
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  const auto* const plain = reinterpret_cast<const std::byte*>(number & ~alias_bit);
  const allocation* const found = state().memory.find(plain);
  const bool needs_alias = found != nullptr && found->type != kind::device;
  if (found == nullptr || needs_alias != ((number & alias_bit) != 0)) return nullptr;
  return state().memory.resolve(plain, bytes);
}

/// As on a real driver, the first load in a context waits for every stream.
cudaError_t load() {
  call api;
  CUctx_st& context = *this_thread().contexts.back();
  if (!settings().kernel_image) return cudaErrorNoKernelImageForDevice;
  if (context.kernels_loaded_for != context.id) api.drain();
  context.kernels_loaded_for = context.id;
  return cudaSuccess;
}

cudaError_t launch(const kernel_copy& launched, cudaStream_t stream) {
  call api;
  if (api.is_to_fail("cudaLaunchKernel")) return cudaErrorUnknown;
  const CUctx_st& context = *this_thread().contexts.back();
  kernel_copy copy = launched;
  copy.dst = reach(launched.dst, copy.bytes);
  copy.src = reach(launched.src, copy.bytes);
  if (copy.dst == nullptr || copy.src == nullptr) return cudaErrorIllegalAddress;
  if (context.kernels_loaded_for != context.id) return cudaErrorInvalidDeviceFunction;
  const auto delay = settings().kernel_delay;
  return static_cast<cudaError_t>(api.enqueue(stream, [copy, delay] {
    std::this_thread::sleep_for(delay);
    const auto run = copy.shift != 0 ? cuferry::detail::copy_as_thread<true>
                                     : cuferry::detail::copy_as_thread<false>;
    for (std::size_t thread = 0; thread < std::size_t{copy.blocks} * copy.threads; ++thread)
      run(copy, thread);
  }));
}

constexpr cuferry::detail::kernel_table host_kernels{load, launch};

}  // namespace
}  // namespace model

void cuferry::enable_kernels() { detail::registered_kernels() = &model::host_kernels; }
