#pragma once

#include <cuferry/core/error.hpp>
#include <cuferry/detail/access.hpp>
#include <cuferry/detail/host/process.hpp>
#include <cuferry/detail/pipeline/in_flight.hpp>

#include <chrono>
#include <memory>
#include <utility>

CUFERRY_NAMESPACE_BEGIN

/// A copy in flight. Move-only, and for one thread at a time.
///
/// Destroying or overwriting the handle waits for the copy, so one declared after its buffers keeps
/// them safe. A failure found that way goes to `config::on_error` and `engine::check()`. An empty
/// handle stands for a copy that is complete, or was captured into a graph.
class [[nodiscard]] transfer {
 public:
  transfer() = default;

  /// Waits for this copy, but not for later work on its stream, and leaves the handle empty.
  /// @throws error if the copy failed. Nothing touches its buffers afterwards either way.
  void wait() { static_cast<void>(wait_for(detail::operation::seconds::max())); }

  /// Like `wait()`, but returns false if the copy is still running after `limit`.
  template <class Rep, class Period>
  [[nodiscard]] bool wait_for(std::chrono::duration<Rep, Period> limit) {
    if (!inner_) return true;
    if (!flight().wait_for(limit)) return false;
    if (auto failure = release()->failure()) throw std::move(*failure);
    return true;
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
      inner_->engine->detached.adopt(std::move(inner_->progress));
      release();
    }
  }

 private:
  friend detail::access;

  struct finish {
    void operator()(detail::in_flight* flight) const {
      const detail::live_ptr<detail::in_flight> owned(flight);
      const detail::process_phase phase = detail::process::phase();
      if (phase == detail::process_phase::exiting) flight->progress.abandon();
      if (phase != detail::process_phase::running) return;
      flight->wait_for();
      if (const auto failure = flight->failure()) flight->engine->detached.report(*failure);
    }
  };

  transfer(detail::access, std::unique_ptr<detail::in_flight> started)
      : inner_(started.release()) {}

  [[nodiscard]] detail::in_flight& flight() const {
    detail::process::refuse_forked_child();
    return *inner_;
  }

  detail::live_ptr<detail::in_flight> release() {
    return detail::live_ptr<detail::in_flight>(inner_.release());
  }

  std::unique_ptr<detail::in_flight, finish> inner_;
};

CUFERRY_NAMESPACE_END
