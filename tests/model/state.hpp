#pragma once

// What the model's driver and runtime calls share.

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <array>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "memory.hpp"
#include "stream.hpp"

struct CUstream_st {
  void destroy() {
    destroyed = true;
    queue->close();
  }

  CUctx_st* context;
  unsigned long long id;
  bool blocking;  ///< Ordered against the legacy stream.
  std::shared_ptr<model::stream> queue;
  std::optional<std::vector<model::action>> captured;
  unsigned long long capture_id = 0;
  bool capture_broken = false;
  bool destroyed = false;
  bool is_private = false;  ///< From `cuStreamCreate`, and it has never waited for an event.
  std::size_t dma_run = 0;  ///< Bytes since the last wait-value.
  std::size_t longest_dma_run = 0;
  std::optional<cudaMemcpyKind> last_dma = std::nullopt;  ///< Unless a kernel has followed it.
  std::map<cudaMemcpyKind, std::size_t> stamps_after_dma = {};
};

struct CUctx_st {
  int device = 0;
  unsigned long long id = 0;                  ///< Zero while inactive.
  unsigned long long kernels_loaded_for = 0;  ///< The id that it had then.
  std::atomic<CUresult> status{CUDA_SUCCESS};
  std::list<CUstream_st> streams;  ///< The legacy stream comes first.
};

struct CUuserObject_st {
  std::shared_ptr<void> held;  ///< Graphs share it.
};

struct CUevent_st {
  CUctx_st* context;
  model::marker point;
  std::shared_ptr<std::chrono::steady_clock::time_point> time;
  bool timed;
};

namespace model {

struct shared_state {
  std::mutex mutex;
  std::array<CUctx_st, 2> contexts;
  address_space memory;
  unsigned long long last_id = 0;
  int calls_until_failure = 0;
  std::string failed_call;
  std::size_t pointer_queries = 0;
  std::list<CUevent_st> events;
  std::atomic<bool> sms_held{false};
  std::atomic<int> blocks_until_held{0};
};

shared_state& state();

struct thread_state {
  std::vector<CUctx_st*> contexts{nullptr};
  std::map<unsigned long long, CUstream_st*> streams;  ///< Per-thread ones, by context id.
  CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
};

/// Needs the lock.
thread_state& this_thread();

struct rows {
  std::size_t dst_pitch;
  std::size_t src_pitch;
  std::size_t width;
  std::size_t height;
};

/// Returns once no `sm_hold` is in the way of one more thread block.
void take_sm();

/// Returns once there is no `sm_hold`.
void wait_for_free_sms();

/// One CUDA call. It holds the lock that every call takes, except while it waits for a stream.
class call {
 public:
  call() : lock_(state().mutex) {}

  CUctx_st& activate(int device);
  CUstream_st& add_stream(CUctx_st& context, bool blocking);

  /// Null if `handle` is a default stream and the thread has no live context.
  CUstream_st* resolve(CUstream handle);

  CUresult enqueue(CUstream handle, action run, bool takes_room = true);

  /// Whether the stream is sound, and has run all that its next action would follow.
  static bool is_idle(const CUstream_st& stream);
  CUresult copy(void* dst, const void* src, const rows& shape, CUstream handle);
  CUresult copy(void* dst, const void* src, std::size_t bytes, CUstream handle) {
    return copy(dst, src, {bytes, bytes, bytes, 1}, handle);
  }
  void count_dma(CUstream handle, const void* dst, std::size_t bytes);
  CUresult query(CUstream handle) { return reach_end(handle, false); }
  CUresult synchronize(CUstream handle) { return reach_end(handle, true); }
  CUresult wait(const CUctx_st& context, const std::vector<marker>& points);

  /// A GPU starts a kernel within microseconds, and cuferry gives up on one that doesn't start. The
  /// model's threads can be far slower, so on cuferry's own streams the launch waits for the
  /// kernel.
  void hurry_if_private(CUstream handle);

  /// Waits for every stream, and keeps all other calls out meanwhile.
  void drain();
  CUresult free(void* pointer);

  /// Counts this call toward `fail_call`.
  bool is_to_fail(const char* name);

  /// Breaks the global-mode captures that a potentially unsafe call would, and tells if any.
  bool breaks_a_capture();

  static std::vector<marker> ends_of(CUctx_st& context);

 private:
  bool reads_early(const void* dst, const void* src, std::size_t bytes, CUstream handle);
  CUresult reach_end(CUstream handle, bool waits);

  inside_model inside_;
  std::unique_lock<std::mutex> lock_;
};

}  // namespace model
