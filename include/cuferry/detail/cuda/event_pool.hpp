#pragma once

#include <cuferry/detail/cuda/device.hpp>
#include <cuferry/detail/os/spin_lock.hpp>

#include <cstddef>
#include <memory>
#include <mutex>
#include <vector>

CUFERRY_DETAIL_BEGIN

/// Lends out a context's events and takes them back for reuse, because destroying an event can
/// block. Any thread may take or return one. The pool must outlive the events that it has lent.
class event_pool {
  struct give_back {
    event_pool* pool;
    CUFERRY_OUT_OF_LINE void operator()(CUevent handle) const {
      const std::scoped_lock lock(pool->lock_);
      pool->free_.push_back(handle);
    }
  };

 public:
  using event = std::unique_ptr<CUevent_st, give_back>;

  /// `owner` must be current.
  event_pool(const context& owner, CUevent_flags flags)
      : owner_(owner), resource_owner_(resource_owner_of(owner)), flags_(flags) {}

  event_pool(const event_pool&) = delete;
  event_pool& operator=(const event_pool&) = delete;

  CUFERRY_COLD ~event_pool() {
    clean_up_in(resource_owner_, [this] {
      for (CUevent handle : free_) driver().event_destroy(handle);
    });
  }

  [[nodiscard]] const context& owner() const { return owner_; }

  event take() {
    CUevent handle = nullptr;
    {
      const std::scoped_lock lock(lock_);
      if (!free_.empty()) {
        handle = free_.back();
        free_.pop_back();
      } else {
        // `free_` gets room for every event that exists, so that giving one back can't fail.
        if (created_ == free_.capacity()) free_.reserve(2 * created_ + 1);
        ++created_;
      }
    }
    if (handle == nullptr) {
      const context_scope scope(resource_owner_);
      check(driver().event_create(&handle, flags_), "creating an event");
    }
    return event(handle, give_back{this});
  }

 private:
  const context owner_;
  const context resource_owner_;
  const CUevent_flags flags_;
  // Guards the members below. It is never held across a CUDA call.
  spin_lock lock_;
  std::vector<CUevent> free_;
  std::size_t created_ = 0;
};

using shared_event = std::shared_ptr<CUevent_st>;

inline shared_event shared(event_pool::event event) {
  const auto give_back = event.get_deleter();
  return {event.release(), give_back};
}

template <class Event>
void record(const Event& event, CUstream stream) {
  check(driver().event_record(event.get(), stream), "recording an event");
}

/// Whether the work before the event has finished or failed.
inline bool is_over(CUevent event) { return driver().event_query(event) != CUDA_ERROR_NOT_READY; }

CUFERRY_DETAIL_END
