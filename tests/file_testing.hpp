#pragma once

// What the tests of the file calls share.

#include <sys/fsuid.h>
#include <unistd.h>

#include <filesystem>
#include <system_error>

#include "testing.hpp"

namespace support {

namespace fs = std::filesystem;

/// Takes root's privileges over files from this thread.
struct as_ordinary_user {
  as_ordinary_user() { ::setfsuid(::geteuid() == 0 ? 65534 : ::geteuid()); }
  as_ordinary_user(const as_ordinary_user&) = delete;
  as_ordinary_user& operator=(const as_ordinary_user&) = delete;
  ~as_ordinary_user() { ::setfsuid(::geteuid()); }
};

/// Writes with either call, and waits.
template <class Entries>
void write_as(form call, const cuferry::file_ref& file, const Entries& entries,
              const cuferry::policy& how = {}, const cuferry::file_options& options = {}) {
  if (call == form::blocking) {
    cuferry::write_file(file, entries, how, options);
  } else {
    cuferry::write_file_async(file, entries, how, options).wait();
  }
}

inline void write_as(form call, const cuferry::file_ref& file, const buffer& whole,
                     const cuferry::policy& how = {}, const cuferry::file_options& options = {}) {
  if (call == form::blocking) {
    cuferry::write_file(file, whole.data(), whole.size(), how, options);
  } else {
    cuferry::write_file_async(file, whole.data(), whole.size(), how, options).wait();
  }
}

template <class Action>
void check_fails(std::errc cause, const fs::path& file, const Action& action) {
  const cuferry::error thrown = error_from(action);
  CHECK(thrown.code() == cause);
  CHECK_THAT(thrown.what(), ContainsSubstring(file.string()) &&
                                ContainsSubstring(std::make_error_code(cause).message()));
}

}  // namespace support
