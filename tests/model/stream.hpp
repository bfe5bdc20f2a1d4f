#pragma once

#include <cuda.h>

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

namespace model {

class stream;

/// While one lives, its thread runs the model's own code.
struct inside_model {
  inside_model() { ++depth; }
  inside_model(const inside_model&) = delete;
  inside_model& operator=(const inside_model&) = delete;
  ~inside_model() { --depth; }

  static inline thread_local int depth = 0;
};

/// A point in a stream.
struct marker {
  std::shared_ptr<stream> owner;
  std::uint64_t position = 0;

  [[nodiscard]] bool reached() const;
  void wait() const;
};

using action = std::function<void()>;

/// A queue of actions, and the thread that runs them.
class stream : public std::enable_shared_from_this<stream> {
 public:
  /// The stream skips its actions while `status` holds an error.
  static std::shared_ptr<stream> start(const std::atomic<CUresult>& status, std::uint32_t seed);

  /// `run` starts after `dependencies`. Returns the point that the caller must wait for, if the
  /// queue is full.
  marker enqueue(action run, std::vector<marker> dependencies, bool takes_room);

  marker end();

  /// The thread leaves once it has run what is enqueued.
  void close();

 private:
  friend marker;

  struct entry {
    action run;
    std::vector<marker> dependencies;
  };

  void serve(const std::atomic<CUresult>& status, std::uint32_t seed);

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<entry> queue_;
  std::deque<std::uint64_t> in_room_;  // The positions of the entries that count toward the depth.
  std::uint64_t enqueued_ = 0;
  std::uint64_t completed_ = 0;
  bool closed_ = false;
};

}  // namespace model
