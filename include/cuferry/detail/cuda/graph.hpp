#pragma once

#include <cuferry/detail/cuda/driver.hpp>

#include <memory>

CUFERRY_DETAIL_BEGIN

/// The capture that a stream is in.
struct capture {
  explicit capture(CUstream stream) {
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    check(driver().stream_capture_info(stream, &status, &id, &graph, nullptr, nullptr),
          "querying a capture");
    if (status != CU_STREAM_CAPTURE_STATUS_ACTIVE) {
      fail(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "adding to a capture");
    }
  }

  /// Hands `object` to the graph. CUDA calls `release` for it once the graph, its clones and its
  /// executables are gone and have finished running. That function must make no CUDA call.
  template <class T>
  void give(std::unique_ptr<T> object, CUhostFn release) const {
    CUuserObject handle = nullptr;
    check(driver().user_object_create(&handle, object.get(), release, 1,
                                      CU_USER_OBJECT_NO_DESTRUCTOR_SYNC),
          "tying memory to a graph");
    object.release();  // NOLINT(bugprone-unused-return-value): CUDA owns it now
    const CUresult status = driver().graph_retain(graph, handle, 1, 0);
    driver().user_object_release(handle, 1);
    check(status, "tying memory to a graph");
  }

  cuuint64_t id = 0;  ///< No other capture of the process has it.
  CUgraph graph = nullptr;
};

CUFERRY_DETAIL_END
