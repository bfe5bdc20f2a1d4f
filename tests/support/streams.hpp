#pragma once

#include <cuda_runtime_api.h>

#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <future>
#include <memory>

namespace support {

using namespace std::chrono_literals;

class stream {
 public:
  explicit stream(unsigned flags = cudaStreamNonBlocking);

  [[nodiscard]] cudaStream_t get() const { return handle_.get(); }

 private:
  std::unique_ptr<CUstream_st, cudaError_t (*)(cudaStream_t)> handle_;
};

/// Keeps a stream from going on until `release()`, destruction or the time limit.
class hold {
 public:
  /// Long enough that only a test which has blocked gets there.
  static constexpr std::chrono::milliseconds default_limit = 20s;

  explicit hold(cudaStream_t held, std::chrono::milliseconds limit = default_limit);
  hold(const hold&) = delete;
  hold& operator=(const hold&) = delete;
  ~hold() { release(); }

  void release();

  /// Still true after a call shows that the call didn't wait for the stream.
  [[nodiscard]] bool holding() const { return *flag_ == 0; }

 private:
  std::atomic<std::uint32_t>* flag_;
  std::promise<void> released_;
  std::future<void> timer_;
};

/// A new stream that starts out held.
struct held_stream : stream, hold {
  explicit held_stream(std::chrono::milliseconds limit = default_limit) : hold(get(), limit) {}
};

/// Captures what `body` enqueues, and then lets the test replay it.
class graph {
 public:
  graph(cudaStream_t where, const std::function<void()>& body);

  /// Makes another executable of the same graph.
  graph(const graph& other);
  graph& operator=(const graph&) = delete;
  ~graph() = default;

  void launch(cudaStream_t on) const;
  /// Launches it on the stream that was captured, and waits.
  void replay() const;

 private:
  void instantiate();

  cudaStream_t where_;
  std::shared_ptr<CUgraph_st> nodes_;
  std::shared_ptr<CUgraphExec_st> executable_;
};

/// Runs `action` in stream order.
void enqueue_on_host(cudaStream_t where, std::function<void()> action);

}  // namespace support
