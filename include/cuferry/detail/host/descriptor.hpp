#pragma once

#include <cuferry/core/error.hpp>

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <string>
#include <system_error>
#include <utility>

CUFERRY_NAMESPACE_BEGIN
namespace detail {

/// Makes a system call again for as long as a signal interrupts it.
template <class Call>
auto uninterrupted(const Call& call) {
  auto result = call();
  while (result < 0 && errno == EINTR) result = call();
  return result;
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

  /// Empty, with `errno` set, if it fails. A FIFO doesn't make it wait.
  static descriptor open(int directory, const std::string& path, int flags, mode_t mode = 0) {
    descriptor opened;
    const int always = O_CLOEXEC | O_NOCTTY | O_NONBLOCK;
    opened.number_ =
        uninterrupted([&] { return ::openat(directory, path.c_str(), flags | always, mode); });
    return opened;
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
  int number_ = -1;
};

/// How errors name a call and its file.
struct file_label {
  const char* call;
  std::string name;

  [[nodiscard]] error failure(const std::string& doing, int cause) const {
    return {cause, std::generic_category(),
            std::string("cuferry::") + call + ": " + doing + " " + name};
  }

  [[noreturn]] void fail(const std::string& doing, int cause) const { throw failure(doing, cause); }

  /// For a system call that has just set `errno` unless it `succeeded`.
  void check(bool succeeded, const char* doing) const {
    const int cause = errno;
    if (!succeeded) fail(doing, cause);
  }
};

}  // namespace detail
CUFERRY_NAMESPACE_END
