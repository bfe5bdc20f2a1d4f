#pragma once

#include <cuferry/detail/file/blocking.hpp>
#include <cuferry/detail/file/snapshots.hpp>
#include <cuferry/detail/front/call.hpp>
#include <cuferry/file_types.hpp>
#include <cuferry/policy.hpp>
#include <cuferry/transfer.hpp>

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <memory>
#include <type_traits>

CUFERRY_NAMESPACE_BEGIN
namespace detail {

/// Keeps the forms that take a list apart from those that take a pointer.
template <class Entries>
using if_entries = decltype(std::data(std::declval<const Entries&>())->offset, 0);

template <class Entries>
CUFERRY_PER_BINARY std::unique_ptr<in_flight> submit_write(const char* call, const file_ref& file,
                                                           const Entries& entries,
                                                           const file_options& settings,
                                                           const call_options& how, mode wait) {
  const file_layout layout(call, std::data(entries), std::size(entries), direction::download);
  if (wait == mode::async) return start_save(call, file, layout, how, settings);
  write_entries(call, file, layout, how, settings);
  return nullptr;
}

template <class Entries>
CUFERRY_PER_BINARY void submit_read(const char* call, const file_ref& file, const Entries& entries,
                                    const file_options& settings, const call_options& how, mode) {
  read_entries(call, file, {call, std::data(entries), std::size(entries), direction::upload}, how,
               settings);
}

}  // namespace detail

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
  detail::call_blocking("write_file", how, detail::submit_write<Entries>, file, entries, options);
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
  return detail::call_async("write_file_async", how, detail::submit_write<Entries>, file, entries,
                            options);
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
  detail::call_blocking("read_file", how, detail::submit_read<Entries>, file, entries, options);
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
