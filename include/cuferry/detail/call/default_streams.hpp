#pragma once

#include <cuferry/detail/call/context.hpp>
#include <cuferry/detail/cuda/device.hpp>
#include <cuferry/detail/cuda/stream.hpp>

#include <vector>

CUFERRY_DETAIL_BEGIN

/// Each GPU has default streams of its own, but a call on a default stream is enqueued on only one
/// GPU. This class uses events to order the call in the same default stream of every other GPU that
/// it touches, and of the caller's current GPU. Only the streams wait, never the calling thread,
/// which is the only one to use this object.
class default_stream_links {
 public:
  explicit default_stream_links(const call_context& call) : call_(call) {
    if (call.detour && !link(*call.detour)) call.refuse_capture();
    follow(call.devices);
  }

  /// Has the call's stream wait for the work that is on those devices' default streams now.
  void follow(const device_set& devices) {
    // A graph can't depend on work outside it. For a step, the blocking call that it belongs to has
    // already waited for these streams.
    if (!is_default_stream(call_.options.stream) || call_.capturing ||
        call_.options.mode == call_mode::step)
      return;
    for (int device = 0; device < driver().device_count; ++device) {
      if (device == call_.engine->device || !devices.contains(device) ||
          followed_.contains(device)) {
        continue;
      }
      followed_.add(device);
      link(context::of_device(device));
    }
  }

  /// Has every default stream that the call follows wait, in turn, for what the call has enqueued.
  void lead() const {
    if (others_.empty()) return;
    const auto done = call_.engine->events.take();
    record(done, call_.options.stream);
    for (const context& other : others_) {
      const context_scope scope(other);
      wait_for(done);
    }
  }

 private:
  /// Has the call's stream wait for the work that is now on the same default stream of `other`. If
  /// that stream is being captured, it links nothing and returns false.
  bool link(const context& other) {
    const auto engine = default_engines::instance().of(other);
    event_pool::event reached;
    {
      const context_scope scope(other);
      if (is_capturing(call_.options.stream)) return false;
      reached = engine->events.take();
      record(reached, call_.options.stream);
    }
    wait_for(reached);
    others_.push_back(other);
    return true;
  }

  /// Has the current context's default stream wait for `event`. The wait refers to the event's
  /// latest recording at this moment, so the event may be reused at once.
  void wait_for(const event_pool::event& event) const {
    check(driver().stream_wait_event(call_.options.stream, event.get(), 0),
          "ordering two GPUs' streams");
  }

  const call_context& call_;
  device_set followed_;
  std::vector<context> others_;
};

CUFERRY_DETAIL_END
