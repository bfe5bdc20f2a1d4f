#pragma once

#include <cuferry/detail/cuda/graph.hpp>
#include <cuferry/detail/engine/state.hpp>
#include <cuferry/detail/os/backoff.hpp>
#include <cuferry/detail/os/threads.hpp>
#include <cuferry/detail/staging/ring.hpp>

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <new>
#include <thread>
#include <utility>
#include <vector>

CUFERRY_DETAIL_BEGIN

/// The ring of the staged copies that one stream has put into one graph, and the workers' half of
/// each of those copies. The graph owns it, and it keeps its engine alive.
///
/// A graph's gates hold fixed values, and no caller is there to post a job. So each copy starts
/// with a host node, which sets the flags back and posts the job. Between replays nothing runs.
class graph_ring {
 public:
  /// What the host node of one copy needs.
  struct replayed_copy {
    graph_ring* home;
    direction way;
    std::vector<chunk> chunks;
    host_stage stage;
    int threads;
    bool urgent;
    /// False if the call failed before all of the copy's nodes were in the graph.
    std::atomic<bool> is_whole{false};
  };

  /// Every copy's steps count from this one.
  static constexpr std::uint32_t first_step = initial_step + 1;

  /// What the stream writes to its flag once it is done with the ring.
  static std::uint32_t end_step(const std::vector<chunk>& chunks) {
    return first_step + static_cast<std::uint32_t>(chunks.size()) + 1;
  }

  /// The ring for a stream that is being captured, which the graph keeps alive. Null if the engine
  /// has none left.
  static std::shared_ptr<graph_ring> of(const std::shared_ptr<engine_state>& engine,
                                        CUstream stream) {
    const capture current(stream);
    if (auto found = find(*engine, current.id, stream)) return found;
    auto made = std::make_shared<graph_ring>(engine, stream);
    if (made->ring_ == nullptr) return nullptr;
    current.give(std::make_unique<std::shared_ptr<graph_ring>>(made), let_go);
    const std::scoped_lock lock(all().mutex);
    all().rings.push_back({engine.get(), current.id, stream, made});
    return made;
  }

  graph_ring(std::shared_ptr<engine_state> engine, CUstream stream)
      : engine_(std::move(engine)), ring_(engine_->rings.take_for_graph(stream)) {}

  graph_ring(const graph_ring&) = delete;
  graph_ring& operator=(const graph_ring&) = delete;

  ~graph_ring() {
    if (ring_ == nullptr) return;
    const std::scoped_lock lock(mutex_);
    // Only a GPU fault leaves a job unfinished.
    if (running_) ring_->jobs.cancel(*running_);
    engine_->rings.give_back_from_graph(*ring_);
  }

  [[nodiscard]] const ring& flags() const { return *ring_; }

  /// The memory for a copy that could use `wanted` bytes. It is empty if none can be pinned.
  std::vector<ring_part> reserve(std::size_t wanted) {
    engine_->rings.grow_for_graph(*ring_, wanted);
    return ring_->first_parts(wanted);
  }

  /// Adds the host node that starts a copy.
  replayed_copy& begin_copy(CUstream stream, direction way, std::vector<chunk> chunks,
                            host_stage stage, int threads, bool urgent) {
    std::unique_ptr<replayed_copy> made(
        new replayed_copy{this, way, std::move(chunks), std::move(stage), threads, urgent});
    replayed_copy& copy = *copies_.emplace_back(std::move(made));
    const auto node = [](void* given) {
      const replayed_copy& own = *static_cast<const replayed_copy*>(given);
      own.home->start(own);
    };
    check(driver().launch_host_function(stream, node, &copy), "adding a copy to a graph");
    return copy;
  }

 private:
  struct registry {
    struct entry {
      const engine_state* engine;
      cuuint64_t capture_id;
      CUstream stream;
      std::weak_ptr<graph_ring> ring;
    };

    std::mutex mutex;
    std::list<entry> rings;
  };

  static registry& all() {
    static auto* const known = new registry;
    return *known;
  }

  static std::shared_ptr<graph_ring> find(const engine_state& engine, cuuint64_t capture_id,
                                          CUstream stream) {
    const std::scoped_lock lock(all().mutex);
    all().rings.remove_if([](const registry::entry& each) { return each.ring.expired(); });
    for (const registry::entry& each : all().rings) {
      if (each.engine == &engine && each.capture_id == capture_id && each.stream == stream) {
        return each.ring.lock();
      }
    }
    return nullptr;
  }

  /// CUDA calls this once the graph is gone. Dropping the ring may end its engine, which takes CUDA
  /// calls, so another thread does that, and exit waits for it. With no thread, the ring is leaked.
  static void let_go(void* held) noexcept try {
    if (!process::running()) return;
    const auto hook =
        process::watch().add_exit_hook({[](bool) { return process::exit_state{true}; }, [] {}});
    thread_group releasing;
    releasing.start(1, [held, hook] {
      delete_while_running()(static_cast<std::shared_ptr<graph_ring>*>(held));
      process::watch().remove_exit_hook(hook);
    });
    if (releasing.size() == 0) process::watch().remove_exit_hook(hook);
    releasing.detach();
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch)
  }

  /// The body of a copy's host node.
  void start(const replayed_copy& copy) noexcept {
    worker_team& workers = engine_->host->workers;
    // This thread fills a short upload sooner than a worker could wake.
    const chunk& last = copy.chunks.back();
    const bool fills_here = copy.way == direction::upload && last.after == 0 &&
                            last.offset + last.bytes < tuning::min_staged_upload;
    workers.expect(fills_here ? 0 : copy.threads);
    const std::scoped_lock lock(mutex_);
    // The last copy has ended, unless two executables of the graph are running at once. The other
    // one has then passed its host node, and needs nothing from this thread to finish.
    for (backoff wait; running_ && workers.phase() == process_phase::running &&
                       !ring_->jobs.stream_reached(end_step(running_->chunks));) {
      wait.pause();
    }
    ring_->jobs.start_over();
    // A host node can't fail, and the stream is about to wait for this job.
    while (!try_post(copy)) std::this_thread::sleep_for(std::chrono::milliseconds(1));
    if (!copy.is_whole) {
      ring_->jobs.cancel(*running_);
      running_.reset();
    } else if (copy.way == direction::upload) {
      ring_->jobs.stand_in_for_stream(first_step);
    }
    while (fills_here && workers.help(ring_->jobs)) {
    }
  }

  bool try_post(const replayed_copy& copy) try {
    running_ = std::make_shared<job>(copy.way, copy.chunks, copy.stage, copy.threads, first_step,
                                     copy.urgent);
    engine_->host->workers.post(ring_->jobs, running_);
    return true;
  } catch (const std::bad_alloc&) {
    return false;
  }

  const std::shared_ptr<engine_state> engine_;
  ring* const ring_;
  std::vector<std::unique_ptr<replayed_copy>> copies_;  // Only the capturing thread changes it.
  std::mutex mutex_;              // Lets one host node at a time use the ring and `running_`.
  std::shared_ptr<job> running_;  // The job that was posted last.
};

CUFERRY_DETAIL_END
