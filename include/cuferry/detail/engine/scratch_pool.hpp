#pragma once

#include <cuferry/detail/common/tuning.hpp>
#include <cuferry/detail/cuda/event_pool.hpp>
#include <cuferry/detail/cuda/scratch.hpp>
#include <cuferry/detail/cuda/stream.hpp>

#include <array>
#include <atomic>
#include <cstddef>
#include <memory>

CUFERRY_DETAIL_BEGIN

/// An engine's device scratch: a few slabs of `tuning::scratch_slab` bytes, each allocated on first
/// need and kept, because freeing it would wait for the device. Any calling thread may use it, with
/// the engine's context current.
class scratch_pool {
  struct slab {
    std::atomic<bool> is_taken{false};  ///< Whoever sets it may use the members below.
    device_scratch memory;
    event_pool::event used;  ///< It is behind the last work on the memory.
    unsigned long long stream_id = 0;
    private_stream side;
  };

  struct give_back {
    void operator()(slab* done) const { done->is_taken = false; }
  };

 public:
  /// The right to enqueue work on a slab, on one stream. It may be empty.
  class lease {
   public:
    [[nodiscard]] std::byte* data() const { return held_ ? held_->memory.get() : nullptr; }

    /// A second stream for work on the slab, which is created on first need. The lease's own stream
    /// must wait for that work before `keep_until_passed`. The lease must not be empty.
    [[nodiscard]] CUstream side_stream() const {
      if (!held_->side) held_->side = create_private_stream(held_->memory.get_deleter().owner);
      return held_->side.get();
    }

    /// Call it once the work is enqueued, unless all of that has ended.
    void keep_until_passed(CUstream stream) const {
      if (held_) record(held_->used, stream);
    }

   private:
    friend scratch_pool;
    std::unique_ptr<slab, give_back> held_;
  };

  explicit scratch_pool(event_pool& events) : events_(events) {}

  /// The lease is empty if other streams are using every slab, or the device is full. No stream
  /// ever waits for another's slab.
  lease take(CUstream stream) {
    const auto id = id_of(stream);
    for (slab& each : slabs_) {
      if (each.is_taken.exchange(true)) continue;
      lease taken;
      taken.held_.reset(&each);
      if (!each.used) each.used = events_.take();
      if (!each.memory) {
        each.memory = allocate_scratch(events_.owner(), tuning::scratch_slab);
      } else if (each.stream_id != id && !is_over(each.used.get())) {
        continue;
      }
      each.stream_id = id;
      return taken;
    }
    return {};
  }

 private:
  event_pool& events_;
  std::array<slab, tuning::max_scratch_slabs> slabs_;
};

CUFERRY_DETAIL_END
