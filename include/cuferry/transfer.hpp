#pragma once

#include <cuferry/detail/cuda/trace.hpp>
#include <cuferry/detail/dispatch/completion.hpp>
#include <cuferry/detail/front/access.hpp>
#include <cuferry/detail/os/process.hpp>
#include <cuferry/error.hpp>
#include <cuferry/transfer_report.hpp>

#include <chrono>
#include <memory>
#include <utility>

// nvcc would warn of every assignment to one. The calls that return one have the attribute too.
#ifdef __NVCC__
#define CUFERRY_NODISCARD_TYPE
#else
#define CUFERRY_NODISCARD_TYPE [[nodiscard]]
#endif

CUFERRY_NAMESPACE_BEGIN

/// A copy in flight. Move-only, and for one thread at a time.
///
/// Destroying or overwriting the handle waits for the copy, so one declared after its buffers keeps
/// them safe. A failure found that way goes to `config::on_error` and `engine::check()`. An empty
/// handle stands for a copy that is complete, or was captured into a graph.
class CUFERRY_NODISCARD_TYPE transfer {
 public:
  transfer() = default;

  /// Waits for this copy, but not for later work on its stream.
  /// @throws error if the copy failed. Nothing touches its buffers afterwards either way.
  void wait() { static_cast<void>(wait_for(detail::operation::seconds::max())); }

  /// Like `wait()`, but returns false if the copy is still running after `limit`.
  template <class Rep, class Period>
  [[nodiscard]] bool wait_for(std::chrono::duration<Rep, Period> limit) {
    if (!inner_) return true;
    const detail::trace_range range("%s", "wait");
    if (!flight().wait_for(limit)) return false;
    const auto ended = release();
    if (auto failure = ended->failure()) throw std::move(*failure);
    report_ = ended->report();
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
    return !inner_ || flight().wait_for(detail::operation::seconds::zero());
  }

  /// Lets the copy run on without the handle. Keep its buffers until its stream has passed it. If
  /// the stream fails instead, keep them until `engine::check()`, which calls the workers off.
  /// For a file, it waits as the destructor does.
  void detach() {
    if (!inner_) return;
    if (flight().rest) {
      inner_.reset();
    } else {
      detail::with_errors_only("transfer::detach", [&] {
        inner_->engine->detached.adopt(std::move(inner_->progress), inner_->place);
      });
      release();
    }
  }

 private:
  friend detail::access;

  struct finish {
    void operator()(detail::in_flight* flight) const {
      const detail::process_phase phase = flight->engine->phase();
      if (phase == detail::process_phase::exiting) flight->progress.abandon();
      if (phase != detail::process_phase::running) return;
      const detail::live_ptr<detail::in_flight> last(flight);
      flight->wait_for();
      if (!flight->rest && !flight->progress.surely_failed()) return;
      const auto failure = flight->failure();
      if (failure && flight->rest) flight->engine->detached.report_lost_save(*failure);
      if (failure && !flight->rest) flight->engine->detached.report(*failure);
    }
  };

  transfer(detail::access, std::unique_ptr<detail::in_flight> started)
      : inner_(started.release()) {}

  [[nodiscard]] detail::in_flight& flight() const {
    detail::process::refuse_forked_child(inner_->engine->phase());
    return *inner_;
  }

  detail::live_ptr<detail::in_flight> release() {
    const bool running = inner_->engine->phase() == detail::process_phase::running;
    return {inner_.release(), {running}};
  }

  std::unique_ptr<detail::in_flight, finish> inner_;
  transfer_report report_;
};

CUFERRY_NAMESPACE_END
