#pragma once

#include <cuferry/detail/host/descriptor.hpp>

#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <condition_variable>
#include <cstdint>
#include <list>
#include <mutex>
#include <string>
#include <thread>
#include <utility>

CUFERRY_NAMESPACE_BEGIN
namespace detail {

/// What a save changes: a range of a file, or a name in a directory.
struct save_target {
  dev_t device;
  ino_t inode;
  std::string name;
  std::uint64_t start = 0;
  std::uint64_t end = UINT64_MAX;

  [[nodiscard]] bool overlaps(const save_target& other) const {
    return device == other.device && inode == other.inode && name == other.name &&
           start < other.end && other.start < end;
  }
};

/// A save's place among those to the same target, so that a slow one can't undo a later one.
class save_turn {
 public:
  /// If the save is `blocking`, it ends on this thread.
  save_turn(const file_label& label, save_target target, bool blocking) {
    const auto self = std::this_thread::get_id();
    const std::scoped_lock lock(saves_.mutex);
    for (const save& each : saves_.list) {
      if (each.caller == self && each.target.overlaps(target)) {
        label.fail("saving, from the progress callback of another save, to", EDEADLK);
      }
    }
    place_ = saves_.list.insert(saves_.list.end(),
                                {std::move(target), blocking ? self : std::thread::id()});
  }

  save_turn(const save_turn&) = delete;
  save_turn& operator=(const save_turn&) = delete;

  ~save_turn() {
    const std::scoped_lock lock(saves_.mutex);
    saves_.list.erase(place_);
    saves_.ended.notify_all();
  }

  /// Returns once all earlier saves to the target have ended, well or not.
  void wait() const {
    std::unique_lock lock(saves_.mutex);
    saves_.ended.wait(lock, [&] {
      return std::none_of(saves_.list.begin(), place_,
                          [&](const save& each) { return each.target.overlaps(place_->target); });
    });
  }

 private:
  struct save {
    save_target target;
    std::thread::id caller;
  };

  struct in_progress {
    std::mutex mutex;
    std::condition_variable ended;
    std::list<save> list;  // In the order of the calls.
  };

  CUFERRY_PER_PROCESS static in_progress& all_saves() {
    static auto* const saves = new in_progress;
    return *saves;
  }

  in_progress& saves_ = all_saves();
  std::list<save>::iterator place_;
};

}  // namespace detail
CUFERRY_NAMESPACE_END
