#pragma once

#include <cuferry/detail/common/copy_types.hpp>
#include <cuferry/detail/cuda/event_pool.hpp>
#include <cuferry/detail/cuda/stream.hpp>
#include <cuferry/detail/os/spin_lock.hpp>
#include <cuferry/detail/routing/lag_history.hpp>

#include <algorithm>
#include <array>
#include <cstddef>
#include <list>
#include <memory>
#include <mutex>
#include <optional>

CUFERRY_DETAIL_BEGIN

/// Records an engine's *bulk*, its large copies across the link, while they may still be running.
/// An urgent copy looks here to learn whether DMA would have to wait. Any calling thread may use
/// it, with the engine's context current.
class bulk_register {
  struct entry {
    unsigned long long stream_id;
    direction way;
    route via;
    event_pool::event end;
    bool enqueued;  ///< All of the bulk is on the stream, so `end` can be queried.
  };

  struct mark_end {
    bulk_register* owner;
    CUstream stream;
    void operator()(entry* bulk) const {
      // If recording fails, the bulk counts as over. At worst an urgent copy then takes the slower
      // route, so the failure is ignored.
      driver().event_record(bulk->end.get(), stream);
      const std::scoped_lock lock(owner->mutex_);
      bulk->enqueued = true;
    }
  };

 public:
  /// The caller holds a ticket while it enqueues the bulk. Destroying the ticket records an event
  /// on the stream, which marks the end of the bulk.
  using ticket = std::unique_ptr<entry, mark_end>;

  ticket add(direction way, route via, CUstream stream, event_pool& events) {
    entry bulk{id_of(stream), way, via, events.take(), false};
    const std::scoped_lock lock(mutex_);
    // Earlier bulk of the same kind on the same stream ends before this bulk does, so the new entry
    // replaces the earlier one.
    entries_.remove_if([&](const entry& each) {
      const bool same = each.stream_id == bulk.stream_id && each.way == way && each.via == via;
      return (same && each.enqueued) || has_ended(each);
    });
    return {&entries_.emplace_back(std::move(bulk)), mark_end{this, stream}};
  }

  bool any() {
    return any_that([](const entry&) { return true; });
  }

  /// Whether bulk may be going by DMA in direction `way`, or in either direction for `nullopt`, on
  /// a stream other than the one whose id is `beside`.
  bool any_dma(std::optional<direction> way, unsigned long long beside) {
    return any_that([&](const entry& each) {
      return each.via == route::dma && each.stream_id != beside &&
             each.way == way.value_or(each.way);
    });
  }

 private:
  template <class Predicate>
  bool any_that(const Predicate& matches) {
    const std::scoped_lock lock(mutex_);
    entries_.remove_if(has_ended);
    return std::any_of(entries_.begin(), entries_.end(), matches);
  }

  static bool has_ended(const entry& bulk) { return bulk.enqueued && is_over(bulk.end.get()); }

  std::mutex mutex_;  // Guards `entries_`, including each entry's `enqueued`.
  std::list<entry> entries_;
};

/// An engine's `lag_history` for each direction, behind a lock so that any thread may use them.
class lag_record {
 public:
  void note(direction way, route via, lag_history::clock::duration lag) {
    const auto now = lag_history::clock::now();
    const std::scoped_lock lock(lock_);
    histories_.at(static_cast<std::size_t>(way)).note(via, lag, now);
  }

  lag_history of(direction way) {
    const std::scoped_lock lock(lock_);
    return histories_.at(static_cast<std::size_t>(way));
  }

 private:
  spin_lock lock_;
  std::array<lag_history, 2> histories_;
};

CUFERRY_DETAIL_END
