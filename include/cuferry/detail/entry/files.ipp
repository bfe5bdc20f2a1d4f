#pragma once

#include <cuferry/cuferry.h>
#include <cuferry/detail/dispatch/pumped_path.hpp>
#include <cuferry/detail/entry/arguments.hpp>
#include <cuferry/detail/file/blocking.hpp>
#include <cuferry/detail/file/snapshots.hpp>
#include <cuferry/file_types.hpp>

#include <cstddef>
#include <cstdint>

CUFERRY_DETAIL_BEGIN

inline void check_callback(const char* call, int result) {
  if (result != 0) fail(std::errc::operation_canceled, call, "the callback has cancelled the call");
}

inline void run_chunks(const call_options& options, direction way, const void* data,
                       std::size_t bytes, std::size_t element_bytes, cuferry_chunk_function use,
                       void* user) {
  required(options.name, way == direction::upload ? "source" : "sink", use);
  if (element_bytes == 0 || bytes % element_bytes != 0) {
    reject(options.name,
           text("%zu bytes are no whole number of elements of %zu", bytes, element_bytes));
  }
  pump_chunks(options, way, data, bytes, element_bytes, [&](std::byte* slot, std::size_t count) {
    check_callback(options.name, use(user, slot, count));
  });
}

/// The arguments that both file calls have.
struct file_call {
  file_call(const char* call, const cuferry_file* given, const cuferry_file_entry* entries,
            std::size_t count, direction way)
      : asked(checked_struct(call, "cuferry_file", required(call, "file", given))),
        name(asked.path != nullptr ? file_ref(asked.path) : file_ref(asked.descriptor)),
        layout(call, count > 0 ? &required(call, "entries", entries) : nullptr, count, way) {
    if ((asked.flags & ~std::uint32_t{CUFERRY_FILE_NO_SYNC | CUFERRY_FILE_NO_DIRECT_IO}) != 0) {
      reject(call, text("one of the file's flags, %#x, is unknown", asked.flags));
    }
    settings.sync = (asked.flags & CUFERRY_FILE_NO_SYNC) == 0;
    settings.direct_io = (asked.flags & CUFERRY_FILE_NO_DIRECT_IO) == 0;
    if (asked.progress == nullptr) return;
    settings.progress = [call, given](std::uint64_t done, std::uint64_t total) {
      check_callback(call, given->progress(given->user, done, total));
    };
  }

  const cuferry_file& asked;
  const file_ref name;
  const file_layout layout;
  file_options settings;
};

CUFERRY_DETAIL_END

CUFERRY_API_BEGIN

cuferry_status cuferry_download_chunks(const void* src, size_t bytes, size_t element_bytes,
                                       cuferry_chunk_function sink, void* user,
                                       const cuferry_options* options) {
  using namespace cuferry::detail;
  return with_options("download_chunks", options, [&](const call_options& asked) {
    run_chunks(asked, direction::download, src, bytes, element_bytes, sink, user);
  });
}

cuferry_status cuferry_upload_chunks(void* dst, size_t bytes, size_t element_bytes,
                                     cuferry_chunk_function source, void* user,
                                     const cuferry_options* options) {
  using namespace cuferry::detail;
  return with_options("upload_chunks", options, [&](const call_options& asked) {
    run_chunks(asked, direction::upload, dst, bytes, element_bytes, source, user);
  });
}

cuferry_status cuferry_write_file(const cuferry_file* file, const cuferry_file_entry* entries,
                                  size_t count, const cuferry_options* options,
                                  cuferry_transfer** started) {
  using namespace cuferry::detail;
  return start_transfer("write_file", options, started, [&](const call_options& asked) {
    const file_call save(asked.name, file, entries, count, direction::download);
    if (started != nullptr) return start_save(asked, save.name, save.layout, save.settings);
    write_entries(asked, save.name, save.layout, save.settings);
    return completion_ptr();
  });
}

cuferry_status cuferry_read_file(const cuferry_file* file, const cuferry_file_entry* entries,
                                 size_t count, const cuferry_options* options) {
  using namespace cuferry::detail;
  return with_options("read_file", options, [&](const call_options& asked) {
    const file_call load(asked.name, file, entries, count, direction::upload);
    read_entries(asked, load.name, load.layout, load.settings);
  });
}

CUFERRY_API_END
