#pragma once

#include <cuferry/detail/common/arithmetic.hpp>
#include <cuferry/detail/disk/descriptor.hpp>
#include <cuferry/detail/disk/second_descriptor.hpp>
#include <cuferry/detail/os/pages.hpp>
#include <cuferry/file_types.hpp>

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <utility>

CUFERRY_DETAIL_BEGIN

inline file_label label_of(const char* call, const file_ref& file) {
  if (const auto* const path = file.path()) return {call, "'" + path->string() + "'"};
  std::error_code ignored;
  const auto known = std::filesystem::read_symlink(descriptor::path_of(file.descriptor()), ignored);
  return {call, "descriptor " + std::to_string(file.descriptor()) +
                    (known.empty() ? "" : " ('" + known.string() + "')")};
}

/// A file that several threads may read or write at once, at any offsets, through the page cache or
/// with direct I/O.
///
/// Direct I/O moves whole, aligned pages. So a buffer must lie as far past a page boundary as its
/// offset in the file does, and a read may overwrite all of every page that its buffer touches.
class open_file {
 public:
  /// `access` is `O_RDONLY` or `O_WRONLY`.
  open_file(file_label name, descriptor opened, int access)
      : label(std::move(name)),
        owned_(std::move(opened)),
        buffered_(owned_.get()),
        access_(access) {
    examine();
  }

  /// Borrows the caller's descriptor. If that has `O_DIRECT`, the file is also opened without it.
  open_file(file_label name, int borrowed, int access)
      : label(std::move(name)), buffered_(borrowed), access_(access) {
    examine();
    const int flags = ::fcntl(borrowed, F_GETFL);
    const int granted = flags & O_ACCMODE;
    if ((granted != O_RDWR && granted != access) || (flags & O_PATH) != 0)
      label.fail(doing(), EBADF);
    if (access == O_WRONLY && (flags & O_APPEND) != 0) {
      reject(label.call.c_str(), label.name + " has O_APPEND, which ignores offsets");
    }
    if ((flags & O_DIRECT) == 0) return;
    // A descriptor with `O_DIRECT` refuses what isn't aligned, so those parts need a buffered one.
    direct_ = borrowed;
    buffered_ = reopened_.reopen(borrowed, access);
    label.check(buffered_ >= 0, "reopening");
  }

  static open_file of(const file_label& label, const file_ref& file, int access) {
    if (file.path() == nullptr) return {label, file.descriptor(), access};
    descriptor opened = descriptor::open(AT_FDCWD, file.path()->string(), access);
    label.check(opened.is_open(), "opening");
    return {label, std::move(opened), access};
  }

  const file_label label;

  [[nodiscard]] int get() const { return buffered_; }
  [[nodiscard]] const struct stat& status() const { return status_; }
  [[nodiscard]] bool is_regular() const { return S_ISREG(status_.st_mode); }
  [[nodiscard]] bool is_sparse() const { return status_.st_blocks * 512 < status_.st_size; }
  [[nodiscard]] bool is_direct() const { return direct_ >= 0; }

  /// The size of a regular file as it is now, whereas `status` is from when it was opened.
  [[nodiscard]] std::uint64_t size() const {
    struct stat now{};
    label.check(::fstat(buffered_, &now) == 0, doing());
    return static_cast<std::uint64_t>(now.st_size);
  }

  /// Opens a second descriptor for direct I/O, unless the file system refuses.
  void allow_direct() {
    if (is_direct() || !is_regular()) return;
    if (!owned_.is_open()) {
      direct_ = reopened_.reopen(buffered_, access_ | O_DIRECT);
      return;
    }
    owned_direct_ = descriptor::open(AT_FDCWD, descriptor::path_of(buffered_), access_ | O_DIRECT);
    direct_ = owned_direct_.get();
  }

  /// Replaces the borrowed descriptor by a duplicate, for a save that runs on after its call. Once
  /// the caller has closed its descriptor, that number could mean any other file.
  void outlive_callers_descriptor() {
    if (owned_.is_open()) return;
    // If the caller's descriptor has `O_DIRECT`, the buffered one is already our own.
    int& borrowed = is_direct() ? direct_ : buffered_;
    borrowed = duplicated_.duplicate(borrowed);
    label.check(borrowed >= 0, "duplicating");
  }

  [[noreturn]] void fail_as_short(std::uint64_t size, std::uint64_t needed) const {
    label.fail("reading up to byte " + std::to_string(needed) + ", but there are only " +
                   std::to_string(size) + " in",
               ENODATA);
  }

  void read(std::byte* buffer, std::uint64_t offset, std::size_t bytes, bool past_cache) const {
    std::size_t done = 0;
    if (past_cache && is_direct()) {
      const std::size_t lead = offset % page_size();
      const std::size_t pages = round_up(lead + bytes, page_size());
      done = std::clamp(move_direct(::pread, buffer - lead, offset - lead, pages), lead,
                        lead + bytes) -
             lead;
    }
    done += move(::pread, buffered_, buffer + done, offset + done, bytes - done);
    if (done == bytes) return;
    label.check(errno == 0, "reading");
    fail_as_short(is_regular() ? size() : offset + done, offset + bytes);
  }

  void write(const std::byte* buffer, std::uint64_t offset, std::size_t bytes) const {
    std::size_t done = 0;
    if (is_direct()) {
      done = std::min(bytes, round_up(offset, page_size()) - offset);
      write_buffered(buffer, offset, done);
      done += move_direct(::pwrite, buffer + done, offset + done,
                          round_down(bytes - done, page_size()));
    }
    write_buffered(buffer + done, offset + done, bytes - done);
  }

  /// Has the disk start on what was written through the cache, instead of waiting for `sync`.
  void start_writeback(std::uint64_t offset, std::size_t bytes) const {
    ::sync_file_range(buffered_, static_cast<off_t>(offset), static_cast<off_t>(bytes),
                      SYNC_FILE_RANGE_WRITE);
  }

  void sync() const {
    const bool synced = uninterrupted([&] { return ::fsync(buffered_); }) == 0;
    // A device may have nothing to sync.
    label.check(synced || (errno == EINVAL && !is_regular()), "syncing");
  }

  /// Closes the file and checks the result, because some file systems report a failed write only
  /// then.
  void close() { label.check(owned_direct_.close() && owned_.close(), "closing"); }

 private:
  [[nodiscard]] const char* doing() const { return access_ == O_RDONLY ? "reading" : "writing"; }

  void examine() {
    label.check(::fstat(buffered_, &status_) == 0, doing());
    if (S_ISDIR(status_.st_mode)) label.fail(doing(), EISDIR);
  }

  /// Repeats `call`, which is `pread` or `pwrite`, and returns how many bytes were moved. If those
  /// are too few, `errno` tells why; it is zero at the end of the file.
  template <class Call, class Byte>
  static std::size_t move(Call call, int file, Byte* buffer, std::uint64_t offset,
                          std::size_t bytes) {
    std::size_t done = 0;
    while (done < bytes) {
      const ssize_t moved = uninterrupted([&] {
        return call(file, buffer + done, bytes - done, static_cast<off_t>(offset + done));
      });
      if (moved == 0) errno = 0;
      if (moved <= 0) break;
      done += static_cast<std::size_t>(moved);
    }
    return done;
  }

  /// Like `move`, with direct I/O. If the file system refuses a request as misaligned, this returns
  /// early without an error, and the caller moves the rest through the page cache.
  template <class Call, class Byte>
  std::size_t move_direct(Call call, Byte* buffer, std::uint64_t offset, std::size_t bytes) const {
    const std::size_t done = move(call, direct_, buffer, offset, bytes);
    label.check(done == bytes || errno == 0 || errno == EINVAL, doing());
    return done;
  }

  void write_buffered(const std::byte* buffer, std::uint64_t offset, std::size_t bytes) const {
    if (move(::pwrite, buffered_, buffer, offset, bytes) == bytes) return;
    const int cause = errno;
    label.fail("writing", cause != 0 ? cause : ENOSPC);
  }

  descriptor owned_;  // These two are for a file that was opened by its path.
  descriptor owned_direct_;
  second_descriptor reopened_;  // These two are for the caller's descriptor.
  second_descriptor duplicated_;
  int buffered_;
  int direct_ = -1;
  int access_;
  struct stat status_{};
};

CUFERRY_DETAIL_END
