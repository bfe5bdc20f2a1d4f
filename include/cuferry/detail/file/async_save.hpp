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
  /// From host memory and from devices. They come last, so that they end before their memory goes.
  std::array<completion_ptr, 2> copies;
};

/// Writes a file's snapshots on a thread of its own, which no stream ever waits for.
///
/// Destroying it before `close` abandons the save, once the snapshots' copies have ended.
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
      // At exit, nobody would join it.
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

  /// Waits until at most `most` snapshots are left, and throws if the save has failed.
  void wait_for_disk(std::size_t most) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return unwritten_ <= most || failure_; });
    if (failure_) throw error(*failure_);
  }

  [[nodiscard]] std::size_t unwritten() {
    const std::scoped_lock lock(mutex_);
    return unwritten_;
  }

  /// There will be no more snapshots. If the engine has too many saves pending, each with a thread
  /// and open files, it waits for this one.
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
    // Writing slows copies down, so the first ones, which hold the stream now, all get to finish.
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

  /// The next snapshot, once its copies have ended. Empty if there is none now or, if it `waits`,
  /// none will come.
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

  /// Waits for it even if the save has failed, because it reads the caller's memory.
  void await(completion_ptr& copy) {
    for (backoff idle(std::chrono::seconds(0));; idle.pause()) {
      if (stopped_) file_.reset();  // Later saves to the file need not wait.
      std::unique_lock in_cuda(in_cuda_);
      if (!process::running()) {
        // Workers may still be writing to the snapshot, so this thread must keep it.
        in_cuda.unlock();
        for (;;) std::this_thread::sleep_for(std::chrono::hours(1));
      }
      if (!copy->wait_for({})) continue;
      attempt([&] { count(copy->finish()); });
      copy.reset();
      return;
    }
  }

  /// The save began when the stream got to its first copy.
  void count(const transfer_report& copy) {
    const std::scoped_lock lock(mutex_);
    if (report_.total.bytes == 0 && copy.time.measured()) {
      began_ = clock::now() - std::chrono::ceil<clock::duration>(copy.time.get());
    }
    report_.add(copy);
  }

  void write(const snapshot& taken) const {
    const std::size_t count = taken.windows.size();
    io_threads disk(count > 1 ? std::min(count, write_threads(*file_)) : 0, count,
                    [&](std::size_t i) {
                      const auto& [stretch, buffer] = taken.windows[i];
                      file_->write(buffer, stretch.offset, stretch.bytes);
                    });
    for (std::size_t i = 0; i < count; ++i) disk.start(i);
    for (std::size_t i = 0; i < count; ++i) disk.wait(i);
  }

  /// Exit waits for the stream and the disk however long they take; a GPU fault fails the save. It
  /// only waits a while for more snapshots or for an earlier call on the file, because those may be
  /// up to the very thread that is exiting.
  process::exit_state look_at_exit() {
    std::unique_lock lock(mutex_);
    const bool has_work = closed_ || unwritten_ > 0;
    const process::exit_state now{!ended_,
                                  !ended_ && has_work && !waits_for_earlier_calls_ && !stopped_};
    lock.unlock();
    count_if_lost();
    return now;
  }

  /// For the exit. A handle that had told of the failure would have destroyed this save.
  void count_if_lost() {
    if (failure() && !std::exchange(counted_as_lost_, true)) ++process_.lost_saves;
  }

  /// The process's phase has changed. After this, the thread makes no more CUDA calls, and nobody
  /// waits for it.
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
  std::unique_ptr<file_writer> file_;  // The thread's own, once it has started.
  // Kept until the handle has reported the outcome, so that no load misses a failure.
  const std::shared_ptr<const file_ticket> ticket_ = file_->ticket();
  const std::size_t bridged_gap_;
  byte_budget::share place_;  // Likewise.
  const bool has_place_ = static_cast<bool>(place_);

  std::mutex mutex_;
  std::condition_variable changed_;
  std::list<snapshot> queue_;
  std::size_t unwritten_ = 0;
  std::atomic<bool> closed_{false};
  std::atomic<bool> stopped_{false};  // It has failed or was abandoned.
  bool ended_ = false;
  bool thread_has_left_ = false;
  std::optional<error> failure_;
  report_tally report_;
  clock::time_point began_ = clock::now();

  std::mutex in_cuda_;
  std::atomic<bool> waits_for_earlier_calls_{false};
  bool counted_as_lost_ = false;  // Guarded by the lock of the exit hooks.
  process& process_ = process::watch();
  process::exit_hook exit_hook_;
};

CUFERRY_DETAIL_END
