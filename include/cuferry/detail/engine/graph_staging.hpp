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
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <new>
#include <thread>
#include <utility>
#include <vector>

CUFERRY_DETAIL_BEGIN

/// The staging memory for the copies that one stream has put into one graph, and the host's half of
/// each of those copies. The graph owns it, and it keeps its engine alive. Between replays nothing
/// runs.
///
/// A short copy has a slot of its own, which a host node fills or drains. Longer ones share a ring.
/// A graph's gates hold fixed values, and no caller is there to post a job. So each of those copies
/// starts with a host node, which sets the flags back and posts the job.
class graph_staging {
 public:
  struct short_copy {
    graph_staging* home = nullptr;
    lease_pool::lease slot;
    std::function<void()> host_half;
  };

  /// What the host node of a copy through the ring needs.
  struct replayed_copy {
    graph_staging* home;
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

  /// The object for a stream that is being captured. The graph keeps it alive.
  static std::shared_ptr<graph_staging> of(const std::shared_ptr<engine_state>& engine,
                                           CUstream stream) {
    const capture current(stream);
    if (auto found = find(*engine, current.id, stream)) return found;
    auto made = std::make_shared<graph_staging>(engine);
    current.give(std::make_unique<std::shared_ptr<graph_staging>>(made), let_go);
    const std::scoped_lock lock(all().mutex);
    all().entries.push_back({engine.get(), current.id, stream, made});
    return made;
  }

  explicit graph_staging(std::shared_ptr<engine_state> engine) : engine_(std::move(engine)) {
    // The graph's buffers may be static objects.
    process_.settle_before_present_statics();
    exit_hook_ = process_.add_exit_hook(
        {[this](bool first) { return look_at_exit(first); }, [this] { stop(); }});
  }

  graph_staging(const graph_staging&) = delete;
  graph_staging& operator=(const graph_staging&) = delete;

  ~graph_staging() {
    process_.remove_exit_hook(exit_hook_);
    for (short_copy& each : short_copies_)
      engine_->rings.give_back_from_graph(std::move(each.slot));
    if (ring_ == nullptr) return;
    const std::scoped_lock lock(mutex_);
    // Only a GPU fault leaves a job unfinished.
    if (running_) ring_->jobs.cancel(*running_);
    engine_->rings.give_back_from_graph(*ring_);
  }

  [[nodiscard]] const ring& flags() const { return *ring_; }

  /// Takes a slot of `bytes` for a short copy. Null if the graphs have used up their share.
  short_copy* reserve_slot(std::size_t bytes) {
    short_copy& added = short_copies_.emplace_back();
    added.home = this;
    added.slot = engine_->rings.lend_to_graph(bytes);
    return added.slot ? &added : nullptr;
  }

  /// The ring's memory for a copy that could use `wanted` bytes. It is empty if the engine has no
  /// ring or memory left.
  std::vector<ring_part> reserve_ring(CUstream stream, std::size_t wanted) {
    if (ring_ == nullptr) ring_ = engine_->rings.take_for_graph(stream);
    if (ring_ == nullptr) return {};
    engine_->rings.grow_for_graph(*ring_, wanted);
    return ring_->first_parts(wanted);
  }

  static void add_host_half(CUstream stream, short_copy& copy) {
    const auto node = [](void* given) {
      const short_copy& own = *static_cast<const short_copy*>(given);
      own.home->run(own);
    };
    check(driver().launch_host_function(stream, node, &copy), "adding a copy to a graph");
  }

  /// Adds the host node that starts a copy through the ring.
  replayed_copy& begin_copy(CUstream stream, direction way, std::vector<chunk> chunks,
                            host_stage stage, int threads, bool urgent) {
    replayed_copy& copy = *copies_.emplace_back(std::make_unique<replayed_copy>());
    copy.home = this;
    copy.way = way;
    copy.chunks = std::move(chunks);
    copy.stage = std::move(stage);
    copy.threads = threads;
    copy.urgent = urgent;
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
      std::weak_ptr<graph_staging> staging;
    };

    std::mutex mutex;
    std::list<entry> entries;
  };

  static registry& all() {
    static auto* const known = new registry;
    return *known;
  }

  static std::shared_ptr<graph_staging> find(const engine_state& engine, cuuint64_t capture_id,
                                             CUstream stream) {
    const std::scoped_lock lock(all().mutex);
    all().entries.remove_if([](const registry::entry& each) { return each.staging.expired(); });
    for (const registry::entry& each : all().entries) {
      if (each.engine == &engine && each.capture_id == capture_id && each.stream == stream) {
        return each.staging.lock();
      }
    }
    return nullptr;
  }

  /// CUDA calls this once the graph is gone. Dropping the object may end its engine, which takes
  /// CUDA calls, so another thread does that, and exit waits for it. With no thread, it is leaked.
  static void let_go(void* held) noexcept try {
    if (!process::running()) return;
    const auto hook =
        process::watch().add_exit_hook({[](bool) { return process::exit_state{true}; }, [] {}});
    thread_group releasing;
    releasing.start(1, [held, hook] {
      delete_while_running()(static_cast<std::shared_ptr<graph_staging>*>(held));
      process::watch().remove_exit_hook(hook);
    });
    if (releasing.size() == 0) process::watch().remove_exit_hook(hook);
    releasing.detach();
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch)
  }

  /// Only the device knows of replays that have been launched but have not begun. So exit waits for
  /// all of its work, on another thread, for as long as replays go on beginning.
  CUFERRY_COLD process::exit_state look_at_exit(bool first) {
    if (first && (!device_is_busy_ || !*device_is_busy_)) {
      try {
        device_is_busy_ = std::make_shared<std::atomic<bool>>(true);
        thread_group waiting;
        waiting.start(1, [owner = engine_->owner, is_busy = device_is_busy_] {
          clean_up_in(owner, [] { driver().context_synchronize(); });
          *is_busy = false;
        });
        waiting.detach();
      } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): exit loses its patience
      }
    }
    return {!device_is_busy_ || *device_is_busy_, false, copies_begun_};
  }

  /// Waits for a host node that is copying. Later ones see the process's phase, and the engine
  /// closes the ring's queue.
  CUFERRY_COLD void stop() {
    for (backoff wait; short_copies_running_ > 0 && wait.waited() < exit_patience;) wait.pause();
  }

  /// The body of a short copy's host node.
  void run(const short_copy& copy) noexcept {
    ++copies_begun_;
    ++short_copies_running_;
    if (process_.own_phase() == process_phase::running) copy.host_half();
    --short_copies_running_;
  }

  /// The body of the host node of a copy through the ring.
  void start(const replayed_copy& copy) noexcept {
    worker_team& workers = engine_->host->workers;
    workers.expect(copy.threads);
    ++copies_begun_;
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
  process& process_ = process::watch();
  process::exit_hook exit_hook_;
  std::shared_ptr<std::atomic<bool>> device_is_busy_;  // Guarded by the lock of the exit hooks.
  std::atomic<std::uint64_t> copies_begun_{0};
  std::atomic<int> short_copies_running_{0};

  // Only the capturing thread changes these three, before the graph can run.
  ring* ring_ = nullptr;
  std::vector<std::unique_ptr<replayed_copy>> copies_;
  std::list<short_copy> short_copies_;

  std::mutex mutex_;              // Lets one host node at a time use the ring and `running_`.
  std::shared_ptr<job> running_;  // The job that was posted last.
};

CUFERRY_DETAIL_END
