#pragma once

// Controls for the CPU model of CUDA, which tests link in place of the runtime.
//
// The model has two devices. Its streams are threads with seeded random delays and a finite queue.
// Host code that touches its device memory faults. As on a real driver, a free waits for every
// stream while it holds a lock that every call takes, and a pageable upload reads its source early.
// So does a small pinned one on an idle stream, whatever the streams that it follows have yet to
// do.
//
// The model shows faults of order, deadlocks and the handling of failures. It can't show these:
//
// - Its streams never compete for a copy engine or a hardware queue. The tests of yielding and of
//   timestamps read `longest_dma_run` and `stamps_after_dma`, which count what the library believes
//   to matter. Only a GPU can tell whether that belief is right.
// - A kernel is a loop that runs one thread after another, so its threads never race. A plain
//   load takes the place of the warp shuffle, and `kernels/table.cuh` is not built.
// - `kernels/convert.cuh` is not built either. A header of the same name in the model's include
//   folder comes first on the include path.
// - Its copy engines are CPU threads, whose locks flush streaming stores anyway. A missing
//   `finish_lines()` would go unnoticed.
// - Its batch call reads and writes pageable memory in stream order, as if the memory were pinned.
//   Only its single copies treat pageable memory as a driver does.

#include <cuda_runtime_api.h>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <string>

namespace model {

/// How the modelled machine behaves. Assign to it only while no other thread is calling CUDA.
struct machine {
  std::uint32_t seed = 1;
  bool wait_values = true;
  bool batch_copies = true;    ///< Otherwise the driver's call for them faults.
  bool tells_mappings = true;  ///< Whether the driver knows the undocumented pointer attributes.
  bool shares_host_memory = false;
  bool device_full = false;  ///< For the driver's allocations.
  int copy_engines = 3;
  bool kernel_image = true;                  ///< Whether the kernels were built for these devices.
  std::chrono::milliseconds dma_delay{};     ///< What each copy waits for its copy engine.
  std::chrono::milliseconds kernel_delay{};  ///< What each kernel waits for an SM.
  std::size_t pin_limit = SIZE_MAX;          ///< The most bytes that may be registered.
};

machine& settings();

/// While it lives, a kernel of the program's holds every SM. Kernels, copies within a device and
/// the first load of kernels all wait for it, once `blocks_first` more thread blocks have run.
class sm_hold {
 public:
  explicit sm_hold(int blocks_first = 0);
  sm_hold(const sm_hold&) = delete;
  sm_hold& operator=(const sm_hold&) = delete;
  ~sm_hold();
};

/// Fails the `nth` driver call from now, counting from one. Zero fails none.
void fail_call(int nth);

/// The name of the call that `fail_call` hit; empty if none has been yet.
std::string failed_call();

/// A kernel faults on the current device. Its streams stop, and its calls fail until a reset.
void raise_fault();

/// The most bytes of DMA that were enqueued on a stream with no wait-value among them.
std::size_t longest_dma_run(cudaStream_t stream);

/// The timestamps taken while the stream had last done DMA that way. On a GPU each waits for that
/// direction's copy engine.
std::size_t stamps_after_dma(cudaStream_t stream, cudaMemcpyKind way);

/// Whether this thread is one of the model's own, or inside one of its calls.
bool is_running();

/// The model's driver call of that name, or null.
void* driver_entry_point(const std::string& name);

bool kernels_loaded(int device);
bool context_active(int device);
std::size_t registered_bytes();
std::size_t pointer_queries();
std::size_t live_events();

}  // namespace model
