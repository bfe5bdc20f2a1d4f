#pragma once

#include <cuferry/detail/host/byte_budget.hpp>
#include <cuferry/detail/host/file_writer.hpp>
#include <cuferry/detail/host/io_team.hpp>
#include <cuferry/detail/host/process.hpp>
#include <cuferry/detail/pipeline/file_transfer.hpp>
#include <cuferry/detail/pipeline/in_flight.hpp>

#include <algorithm>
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

CUFERRY_NAMESPACE_BEGIN
namespace detail {

/// Some of a file's windows, copied to host memory in stream order.
struct snapshot {
  struct placed {
    window stretch;
    std::byte* buffer;
  };

  std::vector<placed> windows;
  byte_budget::share share;
  mapping pages;
  std::vector<awaited> copies;  ///< Last, so that they end before their memory goes.
};

/// Writes a file's snapshots on a thread of its own, which no stream ever waits for.
///
/// Destroying it before `close` abandons the save, once the snapshots' copies have ended.
class background_save final : public errand {
 public:
  background_save(const char* call, const file_ref& name, const file_layout& layout,
                  const file_options& settings)
      : file_(writer_for(call, name, layout, settings)),
        bridged_gap_(detail::bridged_gap(*file_)),
        bytes_(layout.bytes) {
    process::watch_main_thread();
    exit_hook_ = process_.add_exit_hook({[this] { settle(); }, [this] { leave_cuda(); }});
    try {
      if (process::running()) thread_ = start_threads(1, [this] { run(); });
      if (thread_.empty()) file_->fail("starting a thread for", EAGAIN);
    } catch (...) {
      process_.remove_exit_hook(exit_hook_);
      throw;
    }
  }

  ~background_save() override {
    change([&] { abandoned_ = !closed_; });
    thread_.front().join();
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

  /// There will be no more snapshots.
  void close() {
    change([&] { closed_ = true; });
  }

  bool wait_for(operation::seconds limit) override {
    std::unique_lock lock(mutex_);
    const auto has_ended = [&] { return ended_; };
    if (limit < std::chrono::hours(24 * 365)) return changed_.wait_for(lock, limit, has_ended);
    changed_.wait(lock, has_ended);
    return true;
  }

  [[nodiscard]] std::optional<error> failure() const override { return failure_; }

 private:
  template <class Change>
  void change(const Change& apply) {
    const std::scoped_lock lock(mutex_);
    apply();
    changed_.notify_all();
  }

  /// Runs `step` unless the save has failed.
  template <class Step>
  void attempt(const Step& step) {
    try {
      if (!failure_ && !abandoned_) step();
    } catch (const error& thrown) {
      change([&] { failure_ = thrown; });
    } catch (const std::bad_alloc&) {
      change([&] { failure_.emplace(ENOMEM, std::generic_category(), "cuferry: saving a file"); });
    }
  }

  void run() {
    attempt([&] { file_->begin(bytes_); });
    for (std::list<snapshot> next = take(); !next.empty(); next = take()) {
      for (awaited& copy : next.front().copies) await(copy);
      attempt([&] { write(next.front()); });
      next.clear();
      change([&] { --unwritten_; });
    }
    attempt([&] { file_->commit(); });
    file_.reset();
    change([&] { ended_ = true; });
  }

  /// Empty once no more will come.
  std::list<snapshot> take() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return !queue_.empty() || closed_ || abandoned_; });
    std::list<snapshot> next;
    if (!queue_.empty()) next.splice(next.end(), queue_, queue_.begin());
    return next;
  }

  /// Waits for it even if the save has failed, because it reads the caller's memory.
  void await(awaited& copy) {
    awaiting_since_ = backoff::clock::now();
    for (backoff idle(std::chrono::seconds(0));; idle.pause()) {
      std::unique_lock in_cuda(in_cuda_);
      if (!process::running()) {
        // Workers may still be writing to the snapshot, so this thread must keep it.
        in_cuda.unlock();
        for (;;) std::this_thread::sleep_for(std::chrono::hours(1));
      }
      if (!copy.ready()) continue;
      attempt([&] { copy.wait(); });
      copy = {};
      break;
    }
    awaiting_since_ = backoff::clock::time_point::max();
  }

  void write(const snapshot& taken) const {
    const std::size_t count = taken.windows.size();
    io_team disk(count > 1 ? std::min(count, write_threads(*file_)) : 0, count, [&](std::size_t i) {
      const auto& [stretch, buffer] = taken.windows[i];
      file_->write(buffer, stretch.offset, stretch.bytes);
    });
    for (std::size_t i = 0; i < count; ++i) disk.start(i);
    for (std::size_t i = 0; i < count; ++i) disk.wait(i);
  }

  /// Lets the save finish as the main thread exits, unless a stream keeps it waiting.
  void settle() {
    const auto start = backoff::clock::now();
    const auto is_stuck = [&] {
      return backoff::clock::now() - std::max(start, awaiting_since_.load()) > exit_patience;
    };
    while (!wait_for(std::chrono::milliseconds(10)) && closed_ && !is_stuck()) {
    }
  }

  /// The process's phase has changed, so after this the thread makes no more CUDA calls.
  void leave_cuda() {
    for (backoff wait; wait.waited() < exit_patience; wait.pause()) {
      if (std::unique_lock(in_cuda_, std::try_to_lock)) return;
    }
  }

  std::unique_ptr<file_writer> file_;  // The thread's own, once it has started.
  const std::size_t bridged_gap_;
  const std::uint64_t bytes_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::list<snapshot> queue_;
  std::size_t unwritten_ = 0;
  std::atomic<bool> closed_{false};
  std::atomic<bool> abandoned_{false};
  bool ended_ = false;
  std::optional<error> failure_;  // Only the thread writes it.

  std::mutex in_cuda_;
  std::atomic<backoff::clock::time_point> awaiting_since_{backoff::clock::time_point::max()};
  process& process_ = process::watch();
  process::exit_hook exit_hook_;
  std::vector<std::thread> thread_;
};

}  // namespace detail
CUFERRY_NAMESPACE_END
