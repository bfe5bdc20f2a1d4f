#pragma once

#include <cuferry/detail/common/text.hpp>
#include <cuferry/detail/disk/descriptor.hpp>
#include <cuferry/detail/disk/mounts.hpp>
#include <cuferry/detail/machine/small_file.hpp>

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <cinttypes>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <string>
#include <thread>
#include <utility>

CUFERRY_DETAIL_BEGIN

/// The hidden name that a save's new file has until it is renamed over its target.
///
/// A killed save leaves its file under that name, and the next save to the target removes it:
///
/// - The names are `.cuferry-<hash of the target's name>-<number>.tmp`, and a save takes the lowest
///   free number. So leftovers are found by a few look-ups, however large the directory is.
/// - A save holds a lock on its file, which the system drops when the process dies. Only the holder
///   of that lock renames or removes the file.
/// - Where locks may not reach other hosts, the hash also covers this boot of this host and the
///   mount. Saves that can't see each other's locks then never look at each other's files.
/// - A save with a number above the usual few records it in the size of a marker file, which the
///   last such save removes.
class temporary_name {
 public:
  /// `directory` must stay open while this object lives. No name is taken until `create` or `link`.
  temporary_name(file_label label, int directory, const std::string& target)
      : label_(std::move(label)), directory_(directory), prefix_(prefix_for(directory, target)) {}

  temporary_name(const temporary_name&) = delete;
  temporary_name& operator=(const temporary_name&) = delete;

  ~temporary_name() {
    if (is_taken() && is_still_ours()) ::unlinkat(directory_, name_.data(), 0);
    if (!marker_.is_open()) return;
    set_lock(marker_, F_UNLCK);
    remove_unusual_leftovers();
  }

  [[nodiscard]] bool is_taken() const { return name_.front() != '\0'; }

  /// Removes the files that killed saves to the target have left.
  void remove_leftovers() const {
    refresh_directory();
    for (std::size_t number = 0; number < usual_numbers; ++number) remove_if_abandoned(number);
    remove_unusual_leftovers();
  }

  /// Creates an empty file under a free name, and opens it for writing.
  descriptor create(mode_t mode) {
    take([&](const file_name& name) {
      file_ = descriptor::open(directory_, name.data(), O_CREAT | O_EXCL | O_WRONLY, mode);
      if (!file_.is_open()) return false;
      // Until the lock is set, another save can mistake the empty file for a leftover and remove
      // it. This save then moves on to the next name. On a file system without locks that can't
      // happen, since the other save would need the lock too.
      const bool contested = !set_lock(file_, F_WRLCK) && (errno == EAGAIN || errno == EACCES);
      const bool kept = !contested && is_named(file_, name);
      errno = EEXIST;
      return kept;
    });
    return duplicate(file_.get());
  }

  /// Gives a free name to `file`, which has none.
  void link(int file) {
    file_ = duplicate(file);
    set_lock(file_, F_WRLCK);
    take([&, path = descriptor::path_of(file)](const file_name& name) {
      return ::linkat(AT_FDCWD, path.c_str(), directory_, name.data(), AT_SYMLINK_FOLLOW) == 0;
    });
  }

  void rename_to(const std::string& target) {
    // If somebody has removed the file, its name may by now belong to another save's.
    if (!is_still_ours()) label_.fail("finding the temporary file for", ENOENT);
    label_.check(::renameat(directory_, name_.data(), directory_, target.c_str()) == 0,
                 "replacing");
    name_ = {};
    // Closing would not be enough, because a forked child may share the descriptor.
    set_lock(file_, F_UNLCK);
  }

 private:
  using file_name = std::array<char, 64>;  // Not a string, so that cleaning up allocates nothing.

  static constexpr std::size_t usual_numbers = 4;
  static constexpr std::size_t most_numbers = 65536;

  static std::string prefix_for(int directory, std::string key) {
    if (!locks_reach_every_host(directory)) {
      struct stat status{};
      ::fstat(directory, &status);
      key += "/" + read_text("/proc/sys/kernel/random/boot_id") + std::to_string(status.st_dev);
    }
    // FNV-1a, because `std::hash` may differ between the programs that save to one file.
    std::uint64_t hash = 0xcbf29ce484222325;
    for (const char each : key) hash = (hash ^ static_cast<unsigned char>(each)) * 0x100000001b3;
    return text(".cuferry-%016" PRIx64, hash);
  }

  /// Sets or clears the lock without waiting, and tells whether it could. The lock belongs to the
  /// open file and not to the process, so it excludes this process's other saves too.
  static bool set_lock(const descriptor& file, short type) {
    struct flock lock{};
    lock.l_type = type;
    // The lock covers one byte far past the file's end, because on SMB a lock also blocks writes to
    // its range.
    lock.l_start = off_t{1} << 62;
    lock.l_len = 1;
    return uninterrupted([&] { return ::fcntl(file.get(), F_OFD_SETLK, &lock); }) == 0;
  }

  [[nodiscard]] file_name numbered(std::size_t number) const {
    file_name name;
    std::snprintf(name.data(), name.size(), "%s-%zu.tmp", prefix_.c_str(), number);
    return name;
  }

  [[nodiscard]] file_name marker_name() const {
    file_name name;
    std::snprintf(name.data(), name.size(), "%s-more.tmp", prefix_.c_str());
    return name;
  }

  [[nodiscard]] descriptor duplicate(int file) const {
    descriptor copy = descriptor::duplicate(file);
    label_.check(copy.is_open(), "creating");
    return copy;
  }

  /// Calls `claim(name)` for each name in turn, for as long as it fails with `EEXIST`.
  template <class Claim>
  void take(const Claim& claim) {
    for (std::size_t number = 0; number < most_numbers; ++number) {
      if (number >= usual_numbers) mark(number);
      const file_name name = numbered(number);
      if (claim(name)) {
        name_ = name;
        return;
      }
      label_.check(errno == EEXIST, "creating");
    }
    label_.fail("finding a free temporary name for", EEXIST);
  }

  /// Makes the marker file longer than `number` bytes, which tells later saves how many names to
  /// search for leftovers. A shared lock on the marker keeps them from removing it. A save that
  /// can't do this still works, but if it is killed, its file might never be found.
  void mark(std::size_t number) {
    const file_name name = marker_name();
    // A save that is about to remove the marker has it locked for a moment.
    for (int tries = 0; !marker_.is_open() && tries < 100; ++tries) {
      descriptor opened =
          descriptor::open_now(directory_, name.data(), O_CREAT | O_RDWR | O_NOFOLLOW, 0666);
      const bool locked = opened.is_open() && set_lock(opened, F_RDLCK);
      if (!locked && errno != EAGAIN) return;
      if (locked && is_named(opened, name)) {
        marker_ = std::move(opened);
      } else {
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
      }
    }
    // No marker has a second hard link. A file that has one is somebody else's, and must not be
    // written to.
    struct stat status{};
    if (::fstat(marker_.get(), &status) != 0 || status.st_nlink != 1) return;
    uninterrupted([&] { return ::pwrite(marker_.get(), "", 1, static_cast<off_t>(number)); });
  }

  void remove_unusual_leftovers() const {
    const file_name name = marker_name();
    // While this exclusive lock on the marker is held, no save takes a number above the usual ones.
    const descriptor unused_marker = lock_if_abandoned(name);
    struct stat status{};
    if (::fstatat(directory_, name.data(), &status, AT_SYMLINK_NOFOLLOW) != 0) return;
    const std::size_t end = std::min(static_cast<std::size_t>(status.st_size), most_numbers);
    for (std::size_t number = usual_numbers; number < end; ++number) remove_if_abandoned(number);
    if (unused_marker.is_open()) ::unlinkat(directory_, name.data(), 0);
  }

  void remove_if_abandoned(std::size_t number) const {
    const file_name name = numbered(number);
    const descriptor locked = lock_if_abandoned(name);
    if (locked.is_open()) ::unlinkat(directory_, name.data(), 0);
  }

  /// Opens and locks `name` if it is a regular file that no live save holds. Otherwise the result
  /// is empty.
  [[nodiscard]] descriptor lock_if_abandoned(const file_name& name) const {
    struct stat status{};
    if (::fstatat(directory_, name.data(), &status, AT_SYMLINK_NOFOLLOW) != 0) return {};
    if (!S_ISREG(status.st_mode)) return {};
    descriptor file = descriptor::open_now(directory_, name.data(), O_WRONLY | O_NOFOLLOW);
    // The name is checked again, because the lock is also free if the file's save has renamed the
    // file since it was opened here.
    if (!file.is_open() || !set_lock(file, F_WRLCK) || !is_named(file, name)) return {};
    return file;
  }

  [[nodiscard]] bool is_still_ours() const { return is_named(file_, name_); }

  [[nodiscard]] bool is_named(const descriptor& file, const file_name& name) const {
    refresh_directory();
    struct stat opened{};
    struct stat named{};
    return ::fstat(file.get(), &opened) == 0 &&
           ::fstatat(directory_, name.data(), &named, AT_SYMLINK_NOFOLLOW) == 0 &&
           is_same_file(opened, named);
  }

  /// Has a network file system drop the names that it has cached, if another host has changed them.
  void refresh_directory() const {
    struct statx ignored{};
    ::statx(directory_, "", AT_EMPTY_PATH | AT_STATX_FORCE_SYNC, STATX_MTIME, &ignored);
  }

  file_label label_;
  int directory_;
  std::string prefix_;
  file_name name_{};
  descriptor file_;  // Keeps the lock, also once the writer has closed its own descriptor.
  descriptor marker_;
};

CUFERRY_DETAIL_END
