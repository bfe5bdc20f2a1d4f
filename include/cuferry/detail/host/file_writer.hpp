#pragma once

#include <cuferry/core/file_terms.hpp>
#include <cuferry/detail/host/open_file.hpp>
#include <cuferry/detail/host/replacement.hpp>
#include <cuferry/detail/host/save_order.hpp>

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

CUFERRY_NAMESPACE_BEGIN
namespace detail {

/// One save. It replaces a path's file, and writes to a descriptor or a device in place.
class file_writer {
 public:
  /// Nothing is written past `end`. Throws what can be known now, and changes no file yet.
  file_writer(const file_label& label, const file_ref& file, std::uint64_t end, bool sync,
              bool direct)
      : replaced_(is_replaceable(file) ? std::make_unique<replacement>(label, *file.path())
                                       : nullptr),
        file_(replaced_ ? open_file(label, replaced_->create(), O_WRONLY)
                        : open_file::of(label, file, O_WRONLY)),
        turn_(replaced_ ? replaced_->identity() : identity_of(file_.status())),
        end_(end),
        sync_(sync) {
    // Writing past the limit would raise a signal.
    rlimit limit{};
    if (file_.is_regular() && ::getrlimit(RLIMIT_FSIZE, &limit) == 0 && end > limit.rlim_cur) {
      label.fail("writing " + std::to_string(end) + " bytes, above the file-size limit, to", EFBIG);
    }
    if (direct && replaced_) file_.allow_direct();
  }

  [[noreturn]] void fail(const char* doing, int cause) const { file_.label.fail(doing, cause); }

  /// Whether the bytes between the entries are ours to fill, with zeros.
  [[nodiscard]] bool owns_gaps() const { return replaced_ != nullptr; }

  [[nodiscard]] bool is_direct() const { return file_.is_direct(); }

  /// Comes before the first write. `bytes` of them will follow.
  void begin(std::uint64_t bytes) const {
    if (!replaced_) {
      turn_.wait();
    } else if (is_direct()) {
      // Direct writes run side by side only within the file's size.
      const auto size = static_cast<off_t>(end_);
      const int status = uninterrupted([&] {
        return bytes >= end_ / 2 ? ::fallocate(file_.get(), 0, 0, size)
                                 : ::ftruncate(file_.get(), size);
      });
      file_.label.check(status == 0 || (errno != ENOSPC && errno != EDQUOT), "making room for");
    }
  }

  /// Thread-safe. `buffer` is as `open_file` needs it.
  void write(const std::byte* buffer, std::uint64_t offset, std::size_t bytes) const {
    file_.write(buffer, offset, bytes);
    if (sync_ && !is_direct() && bytes >= 256 * kib) file_.start_writeback(offset, bytes);
  }

  void commit() {
    if (replaced_) {
      turn_.wait();
      replaced_->commit(file_, sync_);
    } else if (sync_) {
      file_.sync();
    }
  }

 private:
  /// A path through `/proc` can lead to a file that has no name.
  static bool is_replaceable(const file_ref& file) {
    struct stat found{};
    return file.path() != nullptr && (::stat(file.path()->c_str(), &found) != 0 ||
                                      (S_ISREG(found.st_mode) && found.st_nlink > 0));
  }

  static std::string identity_of(const struct stat& file) {
    return std::to_string(file.st_dev) + ":" + std::to_string(file.st_ino);
  }

  std::unique_ptr<replacement> replaced_;
  open_file file_;
  save_turn turn_;
  std::uint64_t end_;
  bool sync_;
};

}  // namespace detail
CUFERRY_NAMESPACE_END
