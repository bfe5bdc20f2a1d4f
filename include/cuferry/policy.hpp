#pragma once

#include <cuferry/types.h>
#include <cuferry/detail/front/stream_argument.hpp>
#include <cuferry/route.hpp>

#include <cstdint>
#include <memory>

CUFERRY_NAMESPACE_BEGIN

class engine;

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
    return changed(&cuferry_options::priority, CUFERRY_PRIORITY_URGENT);
  }

  /// For bulk that should let other streams' copies through about every 100 microseconds, instead
  /// of every millisecond. It costs a few percent of its speed.
  [[nodiscard]] policy background() const {
    return changed(&cuferry_options::priority, CUFERRY_PRIORITY_BACKGROUND);
  }

  /// Forces the route between host and device memory. A copy with `route::kernel` throws in a
  /// program that doesn't include `<cuferry/cuferry.cuh>`.
  [[nodiscard]] policy via(route wanted) const {
    return changed(&cuferry_options::route, static_cast<std::int32_t>(wanted));
  }

  /// Uses `owner` instead of the default engine. It must serve the stream's device.
  [[nodiscard]] inline policy with(const engine& owner) const;

  /// Lets a download ask for huge pages for its destination, which fills untouched memory faster.
  /// The advice stays on that memory, and can't be taken back.
  [[nodiscard]] policy huge_pages() const { return with_flag(CUFERRY_HUGE_PAGES); }

  /// Puts a timestamp on each side of an `_async` call's work, so that `transfer::report` has a
  /// time. That costs some microseconds, and each timestamp can wait for a copy engine.
  [[nodiscard]] policy timed() const { return with_flag(CUFERRY_TIMED); }

  /// Has an `_async` upload finish with its pageable source before the call returns, as
  /// `cudaMemcpyAsync` does. The source must hold its bytes at the call, and is free on return. A
  /// long copy may wait for its stream.
  [[nodiscard]] policy read_now() const { return with_flag(CUFERRY_READ_NOW); }

  /// Lets the call load the kernels if it could use them, instead of going by DMA until
  /// `prepare()`. A load waits for the device, as any kernel's first launch can.
  [[nodiscard]] policy load_kernels() const { return with_flag(CUFERRY_LOAD_KERNELS); }

  /// Names the transfer in Nsight. The text must outlive the calls that get this policy.
  [[nodiscard]] policy labelled(const char* label) const {
    return changed(&cuferry_options::label, label);
  }

  /// The same for the C API. Its engine stays valid for as long as this policy lives.
  [[nodiscard]] cuferry_options options() const {
    cuferry_options result = options_;
    result.engine = engine_.get();
    return result;
  }

 private:
  policy(cudaStream_t stream, bool per_thread) {
    options_.size = sizeof options_;
    options_.stream = detail::explicit_stream(stream, per_thread);
  }

  template <class Member, class Value>
  [[nodiscard]] policy changed(Member cuferry_options::* setting, Value value) const {
    policy result = *this;
    result.options_.*setting = value;
    return result;
  }

  [[nodiscard]] policy with_flag(std::uint32_t flag) const {
    return changed(&cuferry_options::flags, options_.flags | flag);
  }

  cuferry_options options_{};
  std::shared_ptr<cuferry_engine> engine_;
};

/// Starts a policy from a stream: `on(stream).with(my_engine)`.
[[nodiscard]] inline policy on(policy stream) { return stream; }

CUFERRY_NAMESPACE_END
