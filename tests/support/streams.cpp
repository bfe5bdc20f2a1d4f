#include "streams.hpp"

#include <cuferry/detail/cuda/gate.hpp>
#include <cuferry/detail/cuda/pointer.hpp>
#include <cuferry/detail/pinned/region.hpp>

#include <array>
#include <mutex>
#include <utility>

#include "buffers.hpp"

namespace support {
namespace {

/// The flags stay registered for good, because unregistering would wait for other held streams.
std::atomic<std::uint32_t>* new_flag() {
  alignas(4096) static std::array<std::atomic<std::uint32_t>, 65536> flags;
  static std::size_t used = 0;
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  // A device reset drops the registration.
  if (cuferry::detail::inspect(&flags, 1).kind != cuferry::detail::memory_kind::pinned) {
    cuda_try(cudaHostRegister(&flags, sizeof flags, cudaHostRegisterPortable));
  }
  return &flags.at(used++);
}

}  // namespace

stream::stream(unsigned flags) : handle_(nullptr, cudaStreamDestroy) {
  cudaStream_t created = nullptr;
  cuda_try(cudaStreamCreateWithFlags(&created, flags));
  handle_.reset(created);
}

hold::hold(cudaStream_t held, std::chrono::milliseconds limit) : flag_(new_flag()) {
  timer_ = std::async(std::launch::async, [this, limit, released = released_.get_future()] {
    released.wait_for(limit);
    *flag_ = 1;
  });
  cuferry::detail::gate shut;
  shut.wait(cuferry::detail::address_of(cuferry::detail::device_alias(flag_)), 1);
  cuferry::detail::check(shut.enqueue(held), "holding a stream");
}

void hold::release() {
  if (!timer_.valid()) return;
  released_.set_value();
  timer_.get();
}

graph::graph(cudaStream_t where, const std::function<void()>& body) : where_(where) {
  cudaGraph_t nodes = nullptr;
  cuda_try(cudaStreamBeginCapture(where, cudaStreamCaptureModeGlobal));
  body();
  cuda_try(cudaStreamEndCapture(where, &nodes));
  nodes_.reset(nodes, cudaGraphDestroy);
  instantiate();
}

graph::graph(const graph& other) : where_(other.where_), nodes_(other.nodes_) { instantiate(); }

void graph::instantiate() {
  cudaGraphExec_t executable = nullptr;
  cuda_try(cudaGraphInstantiate(&executable, nodes_.get(), 0));
  executable_.reset(executable, cudaGraphExecDestroy);
}

void graph::launch(cudaStream_t on) const { cuda_try(cudaGraphLaunch(executable_.get(), on)); }

void graph::replay() const {
  launch(where_);
  cuda_try(cudaStreamSynchronize(where_));
}

void enqueue_on_host(cudaStream_t where, std::function<void()> action) {
  const auto run = [](void* argument) {
    const std::unique_ptr<std::function<void()>> owned(
        static_cast<std::function<void()>*>(argument));
    (*owned)();
  };
  cuda_try(cudaLaunchHostFunc(where, run, new std::function<void()>(std::move(action))));
}

}  // namespace support
