#pragma once

#include <cuferry/detail/dispatch/completion.hpp>
#include <cuferry/detail/file/blocking.hpp>
#include <cuferry/detail/file/byte_budget.hpp>
#include <cuferry/detail/file/io_threads.hpp>
#include <cuferry/detail/file/writer.hpp>
#include <cuferry/detail/os/process.hpp>
#include <cuferry/detail/os/warm_pages.hpp>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <new>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

CUFERRY_DETAIL_BEGIN

/// Some of a file's windows, copied to host memory in stream order.
struct snapshot {
  struct placed {
    window stretch;
    std::byte* buffer;
  };

  std::vector<placed> windows;
  byte_budget::share share;
  warm_pages::block pages;
  /// The copies from host memory and from devices. They are the last member, so destruction waits
  /// for them before it frees the pages that they write.
  std::array<completion_ptr, 2> copies;
};

/// One asynchronous save. The calling thread enqueues copies into snapshots, and hands each
/// snapshot over with `add`. A thread that belongs to the save waits for those copies and writes
/// the file, so no stream ever waits for the disk. At exit, the exiting thread calls `look_at_exit`
/// and `stop`.
///
/// Destroying the object before `close` abandons the save, once the snapshots' copies have ended.
class async_save final : public completion {
 public:
  async_save(std::shared_ptr<engine_state> owner, file_label label, const file_ref& name,
             const save_request& terms, bool timed)
      : completion(std::move(owner)),
        timed_(timed),
        label_(std::move(label)),
        file_(new file_writer(label_, name, terms)),
        bridged_gap_(detail::bridged_gap(*file_)),
        place_(engine->host->pending_saves.try_take(1)) {
    process::watch_main_thread<async_save>();
    process_.settle_before_present_statics();
    exit_hook_ =
        process_.add_exit_hook({[this](bool) { return look_at_exit(); }, [this] { stop(); }});
    try {
      thread_group started;
      started.start(process::running() ? 1 : 0, [this] { run(); });
      if (started.size() == 0) label_.fail("starting a thread for", EAGAIN);
      // The thread is detached because a save that is still alive at exit is never destroyed, so
      // nobody would join it. The destructor waits for `thread_has_left_` instead.
      started.detach();
    } catch (...) {
      process_.remove_exit_hook(exit_hook_);
      throw;
    }
  }

  ~async_save() override {
    if (!closed_) stopped_ = true;
    change([&] { closed_ = true; });
    {
      std::unique_lock lock(mutex_);
      changed_.wait(lock, [&] { return thread_has_left_; });
    }
    process_.remove_exit_hook(exit_hook_);
  }

  [[nodiscard]] std::size_t bridged_gap() const { return bridged_gap_; }

  void add(std::list<snapshot>&& taken) {
    change([&] {
      queue_.splice(queue_.end(), taken);
      ++unwritten_;
    });
  }

  /// Waits until at most `most` snapshots are still unwritten, and throws if the save has failed.
  void wait_for_disk(std::size_t most) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return unwritten_ <= most || failure_; });
    if (failure_) throw error(*failure_);
  }

  [[nodiscard]] std::size_t unwritten() {
    const std::scoped_lock lock(mutex_);
    return unwritten_;
  }

  /// Tells the save's thread that no more snapshots will come. If the engine already had its limit
  /// of pending saves, this call waits for the save to end, because each pending save holds a
  /// thread and open files.
  void close() {
    change([&] { closed_ = true; });
    if (!has_place_) wait_for(seconds::max());
  }

  bool wait_for(seconds limit) override {
    std::unique_lock lock(mutex_);
    const auto has_ended = [&] { return ended_; };
    if (limit < std::chrono::hours(24 * 365)) return changed_.wait_for(lock, limit, has_ended);
    changed_.wait(lock, has_ended);
    return true;
  }

 private:
  using clock = backoff::clock;

  [[nodiscard]] std::optional<error> failure() override {
    const std::scoped_lock lock(mutex_);
    return failure_;
  }

  [[nodiscard]] transfer_report report() override {
    const std::scoped_lock lock(mutex_);
    return report_.total;
  }

  void tell_engine_of_failure() override {
    if (const auto cause = failure()) engine->detached.report_lost_save(*cause);
  }

  /// Runs `apply` under `mutex_`, and wakes every thread that waits for a change.
  template <class Change>
  void change(const Change& apply) {
    const std::scoped_lock lock(mutex_);
    apply();
    changed_.notify_all();
  }

  void fail(const error& cause) {
    change([&] {
      if (!failure_ && !ended_) failure_ = cause;
      stopped_ = true;
    });
  }

  /// Runs `step` unless the save has stopped.
  template <class Step>
  void attempt(const Step& step) {
    try {
      if (!stopped_) step();
    } catch (const error& thrown) {
      fail(thrown);
    } catch (const std::bad_alloc&) {
      fail(error_or_spare([&] { return label_.failure("saving", ENOMEM); }));
    }
  }

  /// The body of the save's thread.
  void run() {
    const auto wait_for_earlier_calls = [&] {
      waits_for_earlier_calls_ = true;
      file_->wait_for_earlier_saves();
      waits_for_earlier_calls_ = false;
    };
    attempt([&] {
      if (!file_->replaces()) wait_for_earlier_calls();
      file_->begin();
    });
    // Writing the file slows the copies down, and the caller's stream is waiting for those. So
    // writing starts only when the copies of all the snapshots that are queued so far have ended.
    std::list<snapshot> copied = take(true);
    for (auto more = take(false); !more.empty(); more = take(false))
      copied.splice(copied.end(), more);
    while (!copied.empty()) {
      attempt([&] { write(copied.front()); });
      copied.pop_front();
      change([&] { --unwritten_; });
      if (copied.empty()) copied = take(true);
    }
    attempt(wait_for_earlier_calls);
    attempt([&] { file_->commit(); });
    file_.reset();
    place_.reset();
    change([&] {
      if (timed_) report_.total.time = transfer_time(clock::now() - began_);
      ended_ = thread_has_left_ = true;
    });
  }

  /// Takes the next snapshot off the queue, and waits for its copies. If the queue is empty, the
  /// result is empty too; with `waits`, that happens only once the save is closed.
  std::list<snapshot> take(bool waits) {
    std::list<snapshot> next;
    {
      std::unique_lock lock(mutex_);
      changed_.wait(lock, [&] { return !queue_.empty() || closed_ || !waits; });
      if (queue_.empty()) return next;
      next.splice(next.end(), queue_, queue_.begin());
    }
    for (completion_ptr& copy : next.front().copies) {
      if (copy) await(copy);
    }
    return next;
  }

  /// Waits for `copy` to end, even if the save has failed, because the copy reads the caller's
  /// memory.
  void await(completion_ptr& copy) {
    for (backoff idle(std::chrono::seconds(0));; idle.pause()) {
      // A stopped save gives its file up now, so that later saves to the file need not wait.
      if (stopped_) file_.reset();
      std::unique_lock in_cuda(in_cuda_);
      if (!process::running()) {
        // The process is exiting, so the copy can't be followed any further. Workers may still be
        // writing to the snapshot, so this thread sleeps for good rather than free it.
        in_cuda.unlock();
        for (;;) std::this_thread::sleep_for(std::chrono::hours(1));
      }
      if (!copy->wait_for({})) continue;
      attempt([&] { count(copy->finish()); });
      copy.reset();
      return;
    }
  }

  /// Adds a finished copy to the report. The save's time counts from when the stream reached the
  /// first copy, which is estimated from that copy's duration.
  void count(const transfer_report& copy) {
    const std::scoped_lock lock(mutex_);
    if (report_.total.bytes == 0 && copy.time.measured()) {
      began_ = clock::now() - std::chrono::ceil<clock::duration>(copy.time.get());
    }
    report_.add(copy);
  }

  void write(const snapshot& taken) const {
    const std::size_t each = windows_per_task(taken.windows.size());
    const std::size_t count = round_up(taken.windows.size(), each) / each;
    io_threads disk(count > 1 ? std::min(count, write_threads(*file_)) : 0, count,
                    [&](std::size_t task) {
                      const std::size_t end = std::min((task + 1) * each, taken.windows.size());
                      for (std::size_t i = task * each; i < end && !stopped_; ++i) {
                        const auto& [stretch, buffer] = taken.windows[i];
                        file_->write(buffer, stretch.offset, stretch.bytes);
                      }
                    });
    for (std::size_t i = 0; i < count; ++i) disk.start(i);
    for (std::size_t i = 0; i < count; ++i) disk.wait(i);
  }

  /// Tells the exiting thread how this save stands. Exit waits for the stream and the disk however
  /// long they take; a GPU fault ends the wait by failing the save. Exit waits only a limited time
  /// for more snapshots or for an earlier call on the file, because the exiting thread itself may
  /// be the one that would have to supply or finish those.
  process::exit_state look_at_exit() {
    std::unique_lock lock(mutex_);
    const bool has_work = closed_ || unwritten_ > 0;
    const process::exit_state now{!ended_,
                                  !ended_ && has_work && !waits_for_earlier_calls_ && !stopped_};
    lock.unlock();
    count_if_lost();
    return now;
  }

  /// Counts a failed save as lost, once, which makes the exit status a failure. The program can't
  /// know of the failure, because a handle that had reported it would have destroyed this object.
  void count_if_lost() {
    if (failure() && !std::exchange(counted_as_lost_, true)) ++process_.lost_saves;
  }

  /// Fails the save if it has not ended, once the process is marked as exiting. After this, the
  /// save's thread makes no more CUDA calls, and nobody waits for that thread.
  void stop() {
    fail(exit_error());
    for (backoff wait; wait.waited() < exit_patience; wait.pause()) {
      if (std::unique_lock(in_cuda_, std::try_to_lock)) break;
    }
    change([&] { ended_ = true; });
    count_if_lost();
    if (const auto cause = failure()) engine->detached.report(*cause);
  }

  [[nodiscard]] error exit_error() const {
    return error_or_spare(
        [&] { return label_.failure("the process exited before it had saved", ECANCELED); });
  }

  const bool timed_;
  const file_label label_;
  // Once the save's thread has started, only that thread uses the writer.
  std::unique_ptr<file_writer> file_;
  // The ticket outlives the writer until the handle has reported the outcome. Until then, loads of
  // the file fail if the save has failed, rather than read old contents unawares.
  const std::shared_ptr<const file_ticket> ticket_ = file_->ticket();
  const std::size_t bridged_gap_;
  // This save's place among the engine's pending saves, or null if none was free. The save's thread
  // gives the place back when it ends.
  byte_budget::share place_;
  const bool has_place_ = static_cast<bool>(place_);

  // Guards the members from here to `began_`, apart from the atomic ones. It is never held while
  // waiting for a copy or writing to the disk.
  std::mutex mutex_;
  std::condition_variable changed_;
  std::list<snapshot> queue_;
  std::size_t unwritten_ = 0;
  std::atomic<bool> closed_{false};
  std::atomic<bool> stopped_{false};  // The save has failed or was abandoned.
  // The outcome is final. At exit, that can be so before the save's thread has left.
  bool ended_ = false;
  bool thread_has_left_ = false;
  std::optional<error> failure_;
  report_tally report_;
  clock::time_point began_ = clock::now();

  // The save's thread holds this while it may be in a CUDA call. `stop` waits for the lock to be
  // free, so that exit doesn't shut CUDA down under such a call.
  std::mutex in_cuda_;
  std::atomic<bool> waits_for_earlier_calls_{false};
  bool counted_as_lost_ = false;  // Guarded by the lock of the exit hooks.
  process& process_ = process::watch();
  process::exit_hook exit_hook_;
};

CUFERRY_DETAIL_END
