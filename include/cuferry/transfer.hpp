#pragma once

#include <cuferry/types.h>
#include <cuferry/error.hpp>
#include <cuferry/transfer_report.hpp>

#include <chrono>
#include <utility>

// nvcc would warn of every assignment to one. The calls that return one have the attribute too.
#ifdef __NVCC__
#define CUFERRY_NODISCARD_TYPE
#else
#define CUFERRY_NODISCARD_TYPE [[nodiscard]]
#endif

CUFERRY_NAMESPACE_BEGIN

namespace detail {

/// The functions that a `transfer` calls. It gets them from the call that starts it, so a file
/// that only holds transfers needs none of the implementation.
struct transfer_functions {
  cuferry_status (*wait_for)(cuferry_transfer**, double, cuferry_report*, std::size_t);
  cuferry_status (*ready)(cuferry_transfer*, int*);
  cuferry_status (*detach)(cuferry_transfer**);
  void (*release)(cuferry_transfer*);
  void (*check)(cuferry_status);
};

struct CUFERRY_PER_BINARY async_call;

}  // namespace detail

/// A copy in flight. Move-only, and for one thread at a time.
///
/// Destroying or overwriting the handle waits for the copy, so one declared after its buffers keeps
/// them safe. A failure found that way goes to `config::on_error` and `engine::check()`. An empty
/// handle stands for a copy that is complete, or was captured into a graph.
class CUFERRY_NODISCARD_TYPE transfer {
 public:
  transfer() = default;

  transfer(transfer&& other) noexcept
      : handle_(std::exchange(other.handle_, nullptr)),
        calls_(other.calls_),
        report_(other.report_) {}

  transfer& operator=(transfer&& other) noexcept {
    transfer replaced(std::move(other));
    std::swap(handle_, replaced.handle_);
    std::swap(calls_, replaced.calls_);
    report_ = replaced.report_;
    return *this;
  }

  ~transfer() {
    if (handle_ != nullptr) calls_->release(handle_);
  }

  /// Waits for this copy, but not for later work on its stream.
  /// @throws error if the copy failed. Nothing touches its buffers afterwards either way.
  void wait() { static_cast<void>(wait_for(seconds::max())); }

  /// Like `wait()`, but returns false if the copy is still running after `limit`.
  template <class Rep, class Period>
  [[nodiscard]] bool wait_for(std::chrono::duration<Rep, Period> limit) {
    if (handle_ == nullptr) return true;
    cuferry_report ended{};
    calls_->check(calls_->wait_for(&handle_, seconds(limit).count(), &ended, sizeof ended));
    if (handle_ != nullptr) return false;
    report_ = {ended.bytes, static_cast<route>(ended.route), ended.staged != 0,
               static_cast<fallback>(ended.fallback)};
    if (ended.seconds >= 0) report_.time = transfer_time(seconds(ended.seconds));
    return true;
  }

  /// Waits as `wait()` does, and tells the copy's bytes, its route and, if it was `timed()`, its
  /// time. The report is empty for one that failed, was detached or was captured.
  [[nodiscard]] transfer_report report() {
    wait();
    return report_;
  }

  /// Whether `wait()` would return or throw at once.
  [[nodiscard]] bool ready() const {
    int is_ready = 1;
    if (handle_ != nullptr) calls_->check(calls_->ready(handle_, &is_ready));
    return is_ready != 0;
  }

  /// Lets the copy run on without the handle. Keep its buffers until its stream has passed it. If
  /// the stream fails instead, keep them until `engine::check()`, which calls the workers off.
  /// For a file, it waits as the destructor does.
  void detach() {
    if (handle_ != nullptr) calls_->check(calls_->detach(&handle_));
  }

 private:
  friend detail::async_call;

  using seconds = std::chrono::duration<double>;

  transfer(cuferry_transfer* started, const detail::transfer_functions& calls)
      : handle_(started), calls_(&calls) {}

  cuferry_transfer* handle_ = nullptr;
  const detail::transfer_functions* calls_ = nullptr;
  transfer_report report_;
};

CUFERRY_NAMESPACE_END
