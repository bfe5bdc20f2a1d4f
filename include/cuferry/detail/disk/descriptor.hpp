#pragma once

#include <cuferry/detail/common/failure.hpp>

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <string>
#include <system_error>
#include <utility>

CUFERRY_DETAIL_BEGIN

/// Makes a system call again for as long as a signal interrupts it.
template <class Call>
auto uninterrupted(const Call& call) {
  auto result = call();
  while (result < 0 && errno == EINTR) result = call();
  return result;
}

inline bool is_same_file(const struct stat& one, const struct stat& other) {
  return one.st_dev == other.st_dev && one.st_ino == other.st_ino;
}

/// Owns a file descriptor, or is empty.
class descriptor {
 public:
  descriptor() = default;
  descriptor(descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}

  descriptor& operator=(descriptor other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }

  ~descriptor() { close(); }

  /// Opens a file, or returns an empty descriptor with `errno` set. It never waits for the other
  /// end of a FIFO. It does wait for a file lease, such as a file server holds for its clients,
  /// until the holder gives the lease up or the system breaks it.
  static descriptor open(int directory, const std::string& path, int flags, mode_t mode = 0) {
    descriptor opened = open_now(directory, path.c_str(), flags, mode);
    if (opened.is_open() || errno != EWOULDBLOCK) return opened;
    // Only a regular file is opened again in blocking mode. The check and the open both go through
    // one `O_PATH` descriptor, in case a FIFO takes the file's name between them.
    const descriptor place = open_now(directory, path.c_str(), O_PATH);
    if (!place.is_open()) return {};
    struct stat status{};
    if (::fstat(place.get(), &status) == 0 && S_ISREG(status.st_mode)) {
      return open_at(AT_FDCWD, path_of(place.get()).c_str(), flags, mode);
    }
    errno = EWOULDBLOCK;
    return {};
  }

  /// Like `open`, but fails with `EWOULDBLOCK` instead of waiting for a lease.
  static descriptor open_now(int directory, const char* path, int flags, mode_t mode = 0) {
    return open_at(directory, path, flags | O_NONBLOCK, mode);
  }

  static descriptor duplicate(int number) {
    descriptor copy;
    copy.number_ = ::fcntl(number, F_DUPFD_CLOEXEC, 0);
    return copy;
  }

  /// A path that leads to the open file, even if it has no name.
  static std::string path_of(int number) { return "/proc/self/fd/" + std::to_string(number); }

  [[nodiscard]] bool is_open() const { return number_ >= 0; }
  [[nodiscard]] int get() const { return number_; }

  /// Returns false, with `errno` set, if an earlier write turns out to have failed.
  bool close() { return number_ < 0 || ::close(std::exchange(number_, -1)) == 0 || errno == EINTR; }

 private:
  static descriptor open_at(int directory, const char* path, int flags, mode_t mode) {
    descriptor opened;
    opened.number_ = uninterrupted(
        [&] { return ::openat(directory, path, flags | O_CLOEXEC | O_NOCTTY, mode); });
    return opened;
  }

  int number_ = -1;
};

/// How errors name a call and its file.
struct file_label {
  std::string call;
  std::string name;

  [[nodiscard]] error failure(const std::string& doing, int cause) const {
    return {cause, std::generic_category(), "cuferry::" + call + ": " + doing + " " + name};
  }

  [[noreturn]] void fail(const std::string& doing, int cause) const { throw failure(doing, cause); }

  /// Throws with the present `errno` unless the system call that was just made `succeeded`.
  void check(bool succeeded, const char* doing) const {
    const int cause = errno;
    if (!succeeded) fail(doing, cause);
  }
};

CUFERRY_DETAIL_END
