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
  std::uint64_t end;    ///< The offset at which the last entry ends.
  std::uint64_t bytes;  ///< The sum of the entries' sizes.
  bool sync;
  bool direct;
  bool blocking;
};

/// The disk's side of one save. A save to a path writes a new file, which then replaces the old
/// one. A save to a descriptor or a device writes in place. One thread calls `begin` and `commit`,
/// and between those calls any number of threads may `write`.
class file_writer {
 public:
  /// Opens the file, and throws any error that can be foreseen. No existing contents change yet.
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

  /// The save's place among the calls on its file. If an asynchronous save fails, loads of the file
  /// fail for as long as somebody keeps this ticket.
  [[nodiscard]] std::shared_ptr<const file_ticket> ticket() const { return ticket_; }

  /// Whether the save makes a new file, in which the bytes between the entries are zeros.
  [[nodiscard]] bool replaces() const { return static_cast<bool>(replaced_); }

  [[nodiscard]] bool is_direct() const { return file_.is_direct(); }

  /// Waits for the earlier saves to the file. A save in place waits in `begin`, and for earlier
  /// loads too. A save that replaces the file waits only in `commit`, since nobody sees its new
  /// file before then.
  void wait_for_earlier_saves() const { ticket_->wait(); }

  /// Must be called before the first write.
  void begin() const {
    if (!replaced_) {
      wait_for_earlier_saves();
    } else if (is_direct()) {
      // Direct writes run in parallel only if they don't extend the file, so the file gets its full
      // size first. Its blocks are allocated too, unless it will be mostly holes.
      const auto size = static_cast<off_t>(request_.end);
      const int status = uninterrupted([&] {
        return request_.bytes >= request_.end / 2 ? ::fallocate(file_.get(), 0, 0, size)
                                                  : ::ftruncate(file_.get(), size);
      });
      file_.label.check(status == 0 || (errno != ENOSPC && errno != EDQUOT), "making room for");
    }
  }

  /// Thread-safe. `buffer` must lie as far past a page boundary as `offset` does.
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
