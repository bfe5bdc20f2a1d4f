#pragma once

#include <cuferry/detail/common/arithmetic.hpp>
#include <cuferry/detail/os/per_process.hpp>
#include <cuferry/detail/os/spin_lock.hpp>
#include <cuferry/detail/workers/job.hpp>

#include <algorithm>
#include <cstddef>
#include <list>
#include <memory>
#include <mutex>

CUFERRY_DETAIL_BEGIN

/// The pageable memory that the `_async` downloads of any engine have yet to write. An upload
/// checks here before it reads its source ahead of stream order, since it would otherwise miss the
/// bytes of such a download. There is one for the process, and any thread may use it.
class pending_downloads {
 public:
  static pending_downloads& instance() {
    return made_once<pending_downloads>(per_process().pending_downloads);
  }

  void add(const std::shared_ptr<job>& work, address_range destination) {
    std::list<entry> added{{work, destination}};
    const std::scoped_lock lock(lock_);
    if (entries_.size() >= tidy_at_) {
      entries_.remove_if(has_ended);
      tidy_at_ = 2 * entries_.size() + 1;
    }
    entries_.splice(entries_.end(), added);
  }

  [[nodiscard]] bool may_write(address_range memory) {
    const std::scoped_lock lock(lock_);
    while (!entries_.empty() && has_ended(entries_.front())) entries_.pop_front();
    return std::any_of(entries_.begin(), entries_.end(), [&](const entry& each) {
      return each.destination.overlaps(memory) && !has_ended(each);
    });
  }

 private:
  struct entry {
    std::weak_ptr<job> work;
    address_range destination;
  };

  static bool has_ended(const entry& each) {
    const auto work = each.work.lock();
    return !work || work->released();
  }

  spin_lock lock_;  // Guards the members below.
  std::list<entry> entries_;
  std::size_t tidy_at_ = 0;  // At this many entries, `add` drops those that have ended.
};

CUFERRY_DETAIL_END
