#pragma once

#include <cuferry/detail/disk/descriptor.hpp>
#include <cuferry/detail/machine/small_file.hpp>
#include <cuferry/detail/os/per_process.hpp>

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <list>
#include <mutex>
#include <new>
#include <string>

CUFERRY_DETAIL_BEGIN

/// Whether this process holds an `fcntl` record lock on any part of the file.
inline bool holds_record_lock(int file) noexcept {
  struct flock lock{};
  lock.l_type = F_WRLCK;
  // Unlike `F_GETLK`, this query sees the process's own locks.
  if (::fcntl(file, F_OFD_GETLK, &lock) != 0 || lock.l_type == F_UNLCK) return false;
  if (lock.l_pid == ::getpid()) return true;
  // The query shows only one lock, so another process's can hide ours. `/proc/locks` lists all.
  struct stat status{};
  ::fstat(file, &status);
  bool listed = false;
  try {
    const std::string owner = " " + std::to_string(::getpid()) + " ";
    const std::string inode = ":" + std::to_string(status.st_ino) + " ";
    // A line reads "1: POSIX  ADVISORY  READ <process> <major>:<minor>:<inode> <first> <last>".
    for_each_line("/proc/locks", [&](const char* line) {
      const char* const from_owner = std::strstr(line, owner.c_str());
      listed = listed || (std::strstr(line, "POSIX") != nullptr && from_owner != nullptr &&
                          std::strstr(from_owner, inode.c_str()) != nullptr);
    });
  } catch (const std::bad_alloc&) {
    return true;
  }
  return listed;
}

/// A descriptor of our own for a file that the caller has open, or empty.
///
/// Closing any descriptor releases all of the process's record locks on its file. So while there
/// are such locks, the descriptor is kept open instead, and later calls use it again. The first
/// file call that ends after the locks are gone closes it.
class second_descriptor {
 public:
  second_descriptor() = default;
  second_descriptor(const second_descriptor&) = delete;
  second_descriptor& operator=(const second_descriptor&) = delete;

  ~second_descriptor() {
    std::list<descriptor> unlocked;  // Closed after the mutex is released, since that can be slow.
    const std::scoped_lock lock(kept_.mutex);
    kept_.list.splice(kept_.list.end(), own_);
    for (auto next = kept_.list.begin(); next != kept_.list.end();) {
      const auto each = next++;
      if (!holds_record_lock(each->get())) unlocked.splice(unlocked.end(), kept_.list, each);
    }
  }

  /// Becomes a duplicate of the descriptor `callers`. Returns its number, or -1 with `errno` set.
  int duplicate(int callers) {
    if (!reuse(callers, ::fcntl(callers, F_GETFL))) {
      descriptor& place = own_.emplace_back();
      place = descriptor::duplicate(callers);
    }
    return own_.front().get();
  }

  /// Becomes a descriptor for the file of `callers`, with other `flags`. Returns as above.
  int reopen(int callers, int flags) {
    if (!reuse(callers, flags)) {
      descriptor& place = own_.emplace_back();
      place = descriptor::open(AT_FDCWD, descriptor::path_of(callers), flags);
    }
    return own_.front().get();
  }

 private:
  struct kept_descriptors {
    // Guards `list`, which all of the process's file calls share.
    std::mutex mutex;
    std::list<descriptor> list;
  };

  static kept_descriptors& all_kept() {
    return made_once<kept_descriptors>(per_process().kept_descriptors);
  }

  /// Takes a kept descriptor for the same file with the same `flags`, if there is one.
  bool reuse(int callers, int flags) {
    constexpr int compared = O_ACCMODE | O_APPEND | O_DIRECT | O_SYNC;
    struct stat wanted{};
    if (::fstat(callers, &wanted) != 0) return false;
    const std::scoped_lock lock(kept_.mutex);
    const auto found = std::find_if(kept_.list.begin(), kept_.list.end(), [&](const auto& each) {
      struct stat status{};
      return ::fstat(each.get(), &status) == 0 && is_same_file(status, wanted) &&
             (::fcntl(each.get(), F_GETFL) & compared) == (flags & compared);
    });
    if (found == kept_.list.end()) return false;
    own_.splice(own_.end(), kept_.list, found);
    return true;
  }

  kept_descriptors& kept_ = all_kept();
  // Holds at most one descriptor. It is a list so that the destructor can move the descriptor to
  // `kept_` without allocating.
  std::list<descriptor> own_;
};

CUFERRY_DETAIL_END
