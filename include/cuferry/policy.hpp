#pragma once

#include <cuferry/detail/call/options.hpp>
#include <cuferry/detail/front/access.hpp>
#include <cuferry/detail/front/stream_argument.hpp>
#include <cuferry/engine.hpp>
#include <cuferry/route.hpp>

#include <cuda_runtime_api.h>

CUFERRY_NAMESPACE_BEGIN

/// Where and how a copy runs. It converts from a stream, and `{}` is the caller's default stream.
class policy {
 public:
  template <bool PerThread = CUFERRY_PER_THREAD_STREAM>
  policy(cudaStream_t stream = nullptr) : policy(stream, PerThread) {}

  /// From `cuda::stream_ref`, or anything else whose `get()` gives a stream.
  template <class Stream, bool PerThread = CUFERRY_PER_THREAD_STREAM, detail::if_stream<Stream> = 0>
  policy(const Stream& stream) : policy(stream.get(), PerThread) {}

  /// For a small copy that must not wait behind bulk: this engine's, or anybody's. It has staging
  /// memory of its own and goes first with the workers. With kernels, it takes whichever route has
  /// lately waited less. It still follows earlier work on its own stream.
  [[nodiscard]] policy urgent() const {
    return changed(&detail::call_options::urgency, detail::priority::urgent);
  }

  /// For bulk that should let other streams' copies through about every 100 microseconds, instead
  /// of every millisecond. It costs a few percent of its speed.
  [[nodiscard]] policy background() const {
    return changed(&detail::call_options::urgency, detail::priority::background);
  }

  /// Forces the route between host and device memory. A copy with `route::kernel` throws in a
  /// program that doesn't include `<cuferry/cuferry.cuh>`.
  [[nodiscard]] policy via(route wanted) const {
    return changed(&detail::call_options::wanted, wanted);
  }

  /// Uses `owner` instead of the default engine. It must serve the stream's device.
  [[nodiscard]] policy with(const engine& owner) const {
    return changed(&detail::call_options::engine, detail::access::inner(owner));
  }

  /// Lets a download ask for huge pages for its destination, which fills untouched memory faster.
  /// The advice stays on that memory, and can't be taken back.
  [[nodiscard]] policy huge_pages() const {
    return changed(&detail::call_options::huge_pages, true);
  }

  /// Puts a timestamp on each side of an `_async` call's work, so that `transfer::report` has a
  /// time. That costs some microseconds, and each timestamp can wait for a copy engine.
  [[nodiscard]] policy timed() const { return changed(&detail::call_options::timed, true); }

  /// Has an `_async` upload finish with its pageable source before the call returns, as
  /// `cudaMemcpyAsync` does. The source must hold its bytes at the call, and is free on return. A
  /// long copy may wait for its stream.
  [[nodiscard]] policy read_now() const { return changed(&detail::call_options::read_now, true); }

  /// Lets the call load the kernels if it could use them, instead of going by DMA until
  /// `prepare()`. A load waits for the device, as any kernel's first launch can.
  [[nodiscard]] policy load_kernels() const {
    return changed(&detail::call_options::load_kernels, true);
  }

  /// Names the transfer in Nsight. The text must outlive the calls that get this policy.
  [[nodiscard]] policy labelled(const char* label) const {
    return changed(&detail::call_options::label, label);
  }

 private:
  friend detail::access;

  policy(cudaStream_t stream, bool per_thread) {
    inner_.stream = detail::explicit_stream(stream, per_thread);
  }

  template <class T>
  [[nodiscard]] policy changed(T detail::call_options::* setting, const T& value) const {
    policy result = *this;
    result.inner_.*setting = value;
    return result;
  }

  detail::call_options inner_;
};

/// Starts a policy from a stream: `on(stream).with(my_engine)`.
[[nodiscard]] inline policy on(policy stream) { return stream; }

CUFERRY_NAMESPACE_END
