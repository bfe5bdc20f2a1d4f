#pragma once

#include <cuferry/detail/disk/atomic_replace.hpp>
#include <cuferry/detail/disk/file_order.hpp>
#include <cuferry/detail/disk/file_region.hpp>
#include <cuferry/detail/disk/open_file.hpp>
#include <cuferry/file_types.hpp>

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

CUFERRY_DETAIL_BEGIN

struct save_request {
  file_ranges ranges;   ///< Where the entries lie in the file.
  std::uint64_t end;    ///< Of the last one.
  std::uint64_t bytes;  ///< In all of them.
  bool sync;
  bool direct;
  bool blocking;
};

/// One save. It replaces a path's file, and writes to a descriptor or a device in place.
class file_writer {
 public:
  /// Throws what can be known now, and changes no file yet.
  file_writer(const file_label& label, const file_ref& file, const save_request& request)
      : request_(request),
        replaced_(file.path() != nullptr ? replacement::of(label, *file.path()) : nullptr),
        file_(replaced_ ? open_file(label, replaced_->create(), O_WRONLY)
                        : open_file::of(label, file, O_WRONLY)),
        ticket_(std::make_shared<file_ticket>(
            label, region(),
            request.blocking ? file_access::blocking_save : file_access::async_save)) {
    if (!request.blocking) file_.outlive_callers_descriptor();
    // Writing past the limit would raise a signal.
    rlimit limit{};
    if (file_.is_regular() && ::getrlimit(RLIMIT_FSIZE, &limit) == 0 &&
        request.end > limit.rlim_cur) {
      label.fail("writing " + std::to_string(request.end) + " bytes, above the file-size limit, to",
                 EFBIG);
    }
    if (request.direct && replaced_) file_.allow_direct();
  }

  file_writer(const file_writer&) = delete;
  file_writer& operator=(const file_writer&) = delete;

  ~file_writer() { ticket_->end_save(committed_); }

  /// If an asynchronous save fails, loads of its file fail for as long as somebody keeps this.
  [[nodiscard]] std::shared_ptr<const file_ticket> ticket() const { return ticket_; }

  /// Whether it makes a new file, in which the bytes between the entries are zeros.
  [[nodiscard]] bool replaces() const { return static_cast<bool>(replaced_); }

  [[nodiscard]] bool is_direct() const { return file_.is_direct(); }

  /// `begin` does this if it writes in place, when it also waits for earlier loads. Otherwise
  /// `commit` does.
  void wait_for_earlier_saves() const { ticket_->wait(); }

  /// Comes before the first write.
  void begin() const {
    if (!replaced_) {
      wait_for_earlier_saves();
    } else if (is_direct()) {
      // Direct writes run side by side only within the file's size.
      const auto size = static_cast<off_t>(request_.end);
      const int status = uninterrupted([&] {
        return request_.bytes >= request_.end / 2 ? ::fallocate(file_.get(), 0, 0, size)
                                                  : ::ftruncate(file_.get(), size);
      });
      file_.label.check(status == 0 || (errno != ENOSPC && errno != EDQUOT), "making room for");
    }
  }

  /// Thread-safe. `buffer` is as `open_file` needs it.
  void write(const std::byte* buffer, std::uint64_t offset, std::size_t bytes) const {
    file_.write(buffer, offset, bytes);
    if (request_.sync && !is_direct() && bytes >= 256 * kib) file_.start_writeback(offset, bytes);
  }

  void commit() {
    if (replaced_) {
      wait_for_earlier_saves();
      replaced_->commit(file_, request_.sync);
    } else if (request_.sync) {
      file_.sync();
    }
    committed_ = true;
  }

 private:
  [[nodiscard]] file_region region() const {
    return replaced_ ? replaced_->region() : file_region(file_.status(), request_.ranges);
  }

  save_request request_;
  std::unique_ptr<replacement> replaced_;
  open_file file_;
  std::shared_ptr<file_ticket> ticket_;
  bool committed_ = false;
};

CUFERRY_DETAIL_END
