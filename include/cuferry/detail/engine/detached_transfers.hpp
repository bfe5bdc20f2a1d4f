#pragma once

#include <cuferry/config.hpp>
#include <cuferry/detail/common/failure.hpp>
#include <cuferry/detail/engine/operation.hpp>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <list>
#include <mutex>
#include <optional>
#include <utility>

CUFERRY_DETAIL_BEGIN

/// Where a transfer stands among its engine's others.
struct stream_place {
  unsigned long long stream_id = 0;
  std::uint64_t call = 0;  ///< Later calls have higher numbers.
};

/// Keeps the transfers that nobody waits for, and reports their failures.
class detached_transfers {
 public:
  explicit detached_transfers(std::function<void(const error&)> on_error)
      : on_error_(std::move(on_error)) {}

  detached_transfers(const detached_transfers&) = delete;
  detached_transfers& operator=(const detached_transfers&) = delete;

  CUFERRY_COLD ~detached_transfers() {  // NOLINT(bugprone-exception-escape): the driver is loaded
                                        // by now
    for (entry& each : detached_) finish(each.progress);
  }

  /// Waits for `abandoned`, and reports it if it fails.
  void finish(operation& abandoned) {
    abandoned.wait_for();
    if (abandoned.surely_failed()) report(abandoned.failure());
  }

  CUFERRY_COLD void report(const error& failure) {
    {
      const std::scoped_lock lock(mutex_);
      if (!first_failure_) first_failure_ = failure;
    }
    if (on_error_) on_error_(failure);
  }

  /// A line on stderr is easily missed. So unless the program has a handler of its own or calls
  /// `check()`, a lost save also fails its exit status.
  CUFERRY_COLD void report_lost_save(const error& failure) {
    if (on_error_.target<print_error>() != nullptr) {
      ++unchecked_saves_;
      ++process_.lost_saves;
    }
    report(failure);
  }

  CUFERRY_COLD void report_exit() {
    report(error_or_spare([] {
      return error(std::make_error_code(std::errc::operation_canceled),
                   "cuferry: the process exited before a transfer had completed");
    }));
  }

  void adopt(operation&& detached, stream_place place) {
    if (detached.ended() && !detached.failed()) return;
    // The buffer may be a static object, which another thread's `exit` would destroy first.
    if (detached.needs_workers()) process_.settle_before_present_statics();
    const std::scoped_lock lock(mutex_);
    // The route of the next urgent copy depends on how this one went.
    if (detached.is_watched()) collect_at_ = 0;
    // A run of copies on one stream so needs only its last event looked at.
    const bool follows_last = !detached_.empty() && detached.is_plain() &&
                              detached_.back().progress.is_plain() &&
                              detached_.back().place.stream_id == place.stream_id &&
                              detached_.back().place.call < place.call;
    if (!follows_last) {
      detached_.emplace_back();
      ++count_;
    }
    detached_.back() = {std::move(detached), place};
  }

  /// Every call on the engine begins with this, and gets its number. The driver takes microseconds
  /// to find that an event has passed, so only some calls look at the detached transfers.
  std::uint64_t begin_call() {
    const std::uint64_t call = ++calls_;
    if (count_ > 0 && call >= collect_at_) {
      collect_at_ = call + calls_per_collection;
      // More than have been added, so that the backlog shrinks even if every call detaches.
      collect(2 * calls_per_collection);
    }
    return call;
  }

  /// The first failure since the last call.
  std::optional<error> take_failure() {
    collect(count_);
    process_.lost_saves -= unchecked_saves_.exchange(0);
    const std::scoped_lock lock(mutex_);
    return std::exchange(first_failure_, std::nullopt);
  }

 private:
  struct entry {
    operation progress;
    stream_place place;
  };

  static constexpr std::size_t calls_per_collection = 32;

  /// Looks at up to `most` detached transfers, in rotation, and drops those that have ended.
  void collect(std::size_t most) {
    for (std::size_t left = std::min(most, count_.load()); left > 0; --left) {
      std::unique_lock lock(mutex_);
      if (detached_.empty()) return;
      if (!detached_.front().progress.poll()) {
        detached_.splice(detached_.end(), detached_, detached_.begin());
        continue;
      }
      operation ended = std::move(detached_.front().progress);
      detached_.pop_front();
      --count_;
      lock.unlock();
      finish(ended);
    }
  }

  const std::function<void(const error&)> on_error_;
  process& process_ = process::watch();
  std::atomic<int> unchecked_saves_{0};
  std::atomic<std::size_t> count_{0};
  std::atomic<std::uint64_t> calls_{0};
  std::atomic<std::uint64_t> collect_at_{0};
  std::mutex mutex_;
  std::list<entry> detached_;
  std::optional<error> first_failure_;
};

CUFERRY_DETAIL_END
