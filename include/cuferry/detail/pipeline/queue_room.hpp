#pragma once

#include <cuferry/detail/cuda/driver_copy.hpp>
#include <cuferry/detail/plan/tuning.hpp>

#include <cstddef>

CUFERRY_NAMESPACE_BEGIN
namespace detail {

/// Keeps one call from overfilling its stream's queue. Waiting here instead of on a full queue
/// keeps the driver's locks free for other threads.
class queue_room {
 public:
  queue_room(CUstream stream, event_pool& events) : stream_(stream), events_(events) {}

  /// Comes before enqueuing `entries`. The stream's ring keeps its own count, with those to come.
  void make(std::size_t entries, std::size_t on_ring = 0) {
    if (used_ + entries + on_ring > tuning::max_queue_entries) {
      wait_for_earlier_work(stream_, events_);
      used_ = 0;
    }
    used_ += entries;
  }

 private:
  CUstream stream_;
  event_pool& events_;
  std::size_t used_ = 0;
};

}  // namespace detail
CUFERRY_NAMESPACE_END
