#pragma once

#include <cuferry/detail/front/call.hpp>
#include <cuferry/file_types.hpp>
#include <cuferry/policy.hpp>
#include <cuferry/transfer.hpp>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <iterator>
#include <type_traits>

CUFERRY_DETAIL_BEGIN

/// Keeps the forms that take a list apart from those that take a pointer.
template <class Entries>
using if_entries = decltype(std::data(std::declval<const Entries&>())->offset, 0);

template <class Void>
const cuferry_file_entry* to_c(const basic_file_entry<Void>* entries) {
  static_assert(sizeof *entries == sizeof(cuferry_file_entry));
  return reinterpret_cast<const cuferry_file_entry*>(entries);
}

/// A file and its options, as the C API takes them.
struct file_argument {
  file_argument(const char* call, const file_ref& file, const file_options& options)
      : progress{options.progress} {
    given.size = sizeof given;
    if (!options.sync) given.flags |= CUFERRY_FILE_NO_SYNC;
    if (!options.direct_io) given.flags |= CUFERRY_FILE_NO_DIRECT_IO;
    if (const auto* const path = file.path()) {
      if (path->native().find('\0') != std::string::npos)
        reject(call, "the path holds a null byte");
      given.path = path->c_str();
    } else {
      given.descriptor = file.descriptor();
    }
    if (!options.progress) return;
    given.progress = decltype(progress)::run<std::uint64_t, std::uint64_t>;
    given.user = &progress;
  }

  mutable callback<const decltype(file_options::progress)&> progress;
  cuferry_file given{};
};

CUFERRY_DETAIL_END

CUFERRY_NAMESPACE_BEGIN

/// Writes a contiguous range of entries to a file, after earlier work on the stream.
///
/// A path gets a new file, with zeros between the entries, all at once or not at all. The old one's
/// permissions and extended attributes are kept, and so are symbolic links to it. A descriptor is
/// written in place.
/// @throws error with the path and the cause if the file can't be written, which leaves a path's
///         old file as it was. If only syncing the directory fails, the new one is in its place.
///         Also if an entry is null, or two overlap in the file.
template <class Entries = std::initializer_list<const_file_entry>, detail::if_entries<Entries> = 0>
CUFERRY_PER_BINARY void write_file(const file_ref& file, const Entries& entries,
                                   const policy& how = {}, const file_options& options = {}) {
  const detail::file_argument to("write_file", file, options);
  const cuferry_options asked = detail::options_for("write_file", how);
  to.progress.finish(cuferry_write_file(&to.given, detail::to_c(std::data(entries)),
                                        std::size(entries), &asked, nullptr));
}

/// The same for one entry, at offset zero.
CUFERRY_PER_BINARY inline void write_file(const file_ref& file, const void* src, std::size_t bytes,
                                          const policy& how = {},
                                          const file_options& options = {}) {
  write_file(file, {{src, 0, bytes}}, how, options);
}

/// `write_file` for a checkpoint: the entries are read in stream order, the stream goes on as soon
/// as they are in host memory, and the handle completes when the file is safe.
///
/// Past `config::file_buffer_bytes`, the call waits for the disk. No stream does. Saves to one file
/// take effect in the order of their calls. The handle can't be detached: `detach()` waits.
/// @throws error as `write_file` does, from the call or from `wait()`.
template <class Entries = std::initializer_list<const_file_entry>, detail::if_entries<Entries> = 0>
[[nodiscard]] CUFERRY_PER_BINARY transfer write_file_async(const file_ref& file,
                                                           const Entries& entries,
                                                           const policy& how,
                                                           const file_options& options = {}) {
  const detail::file_argument to("write_file_async", file, options);
  return detail::async_call{"write_file_async", how}(
      cuferry_write_file, &to.given, detail::to_c(std::data(entries)), std::size(entries));
}

[[nodiscard]] CUFERRY_PER_BINARY inline transfer write_file_async(
    const file_ref& file, const void* src, std::size_t bytes, const policy& how,
    const file_options& options = {}) {
  return write_file_async(file, {{src, 0, bytes}}, how, options);
}

/// Fills a contiguous range of `file_entry` from a file, after earlier work on the stream and
/// after the process's earlier saves to that file.
/// @throws error with the path and the cause if the file can't be opened or is too short, before
///         any byte moves. Also if it fails or shrinks midway, which leaves the memory unspecified.
///         Also if a `write_file_async` that it follows has failed.
template <class Entries = std::initializer_list<file_entry>, detail::if_entries<Entries> = 0>
CUFERRY_PER_BINARY void read_file(const file_ref& file, const Entries& entries,
                                  const policy& how = {}, const file_options& options = {}) {
  static_assert(std::is_convertible_v<decltype(std::data(entries)), const file_entry*>,
                "cuferry: the destination is read-only");
  const detail::file_argument from("read_file", file, options);
  const cuferry_options asked = detail::options_for("read_file", how);
  from.progress.finish(
      cuferry_read_file(&from.given, detail::to_c(std::data(entries)), std::size(entries), &asked));
}

CUFERRY_PER_BINARY inline void read_file(const file_ref& file, void* dst, std::size_t bytes,
                                         std::uint64_t offset = 0, const policy& how = {},
                                         const file_options& options = {}) {
  read_file(file, {{dst, offset, bytes}}, how, options);
}

// A pointer to entries and their count would pass for memory and its size. Pass the range instead.
template <class Void>
void write_file(const file_ref&, const basic_file_entry<Void>*, std::size_t, const policy& = {},
                const file_options& = {}) = delete;
template <class Void>
void write_file_async(const file_ref&, const basic_file_entry<Void>*, std::size_t, const policy&,
                      const file_options& = {}) = delete;
template <class Void>
void read_file(const file_ref&, basic_file_entry<Void>*, std::size_t, std::uint64_t = 0,
               const policy& = {}, const file_options& = {}) = delete;

CUFERRY_NAMESPACE_END
