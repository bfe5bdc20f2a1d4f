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

/// A transfer's stream and the number of its call, which tell whether it follows another transfer.
struct stream_place {
  unsigned long long stream_id = 0;
  std::uint64_t call = 0;  ///< Later calls have higher numbers.
};

/// Keeps an engine's transfers that the program has detached, until they end, and reports the
/// failures that no caller is there to receive. It has no thread of its own: any thread that makes
/// a call on the engine may check on the transfers, and so run the error handler.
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

  /// Reports a failed save that no caller was told of. The default handler only prints a line on
  /// stderr, which is easily missed. So unless the program has a handler of its own or calls
  /// `check()`, the failure also turns the process's exit status into a failure.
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

  /// Takes over a transfer that the program will not wait for.
  void adopt(operation&& detached, stream_place place) {
    if (detached.ended() && !detached.failed()) return;
    // The buffer may be a static object. If a thread other than the main one calls `exit`, that
    // object would be destroyed before our usual exit handler waits for the workers.
    if (detached.needs_workers()) process_.settle_before_present_statics();
    const std::scoped_lock lock(mutex_);
    // The route of the next urgent copy depends on this transfer's lag, which is reported only when
    // the transfer is polled. So the very next call must collect.
    if (detached.is_watched()) collect_at_ = 0;
    // If this transfer and the last one kept are plain events on one stream, the later event stands
    // for both and replaces the earlier. A run of such copies then needs only one query.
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

  /// Numbers a call that is about to enqueue on the engine, and now and then drops the detached
  /// transfers that have ended. Only some calls do that, because the driver takes microseconds to
  /// find that an event has passed.
  std::uint64_t begin_call() {
    const std::uint64_t call = ++calls_;
    if (count_ > 0 && call >= collect_at_) {
      collect_at_ = call + calls_per_collection;
      // Look at more transfers than the calls since the last collection can have added, so that the
      // backlog shrinks even if every call detaches its transfer.
      collect(2 * calls_per_collection);
    }
    return call;
  }

  /// Returns and clears the first failure that was reported since this function was last called.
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
  std::atomic<int> unchecked_saves_{0};  // This engine's part of `process_.lost_saves`.
  std::atomic<std::size_t> count_{0};    // The size of `detached_`, for reading without the lock.
  std::atomic<std::uint64_t> calls_{0};
  std::atomic<std::uint64_t> collect_at_{0};
  // Guards the members below. It is not held while `on_error_` runs, since that may call cuferry.
  std::mutex mutex_;
  std::list<entry> detached_;
  std::optional<error> first_failure_;
};

CUFERRY_DETAIL_END
