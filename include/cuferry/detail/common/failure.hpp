#pragma once

#include <cuferry/detail/common/text.hpp>
#include <cuferry/error.hpp>

#include <cstddef>
#include <cstring>
#include <new>
#include <string>
#include <system_error>

CUFERRY_DETAIL_BEGIN

// Hides cuferry::memcpy from the code in this namespace.
using std::memcpy;  // NOLINT(misc-unused-using-decls)

/// `call` is the name of the public call that fails.
[[noreturn]] CUFERRY_COLD inline void fail(std::errc code, const char* call, const char* cause) {
  throw error(std::make_error_code(code), text("cuferry::%s: %s", call, cause));
}

/// Fails for bad input.
[[noreturn]] inline void reject(const char* call, const char* cause) {
  fail(std::errc::invalid_argument, call, cause);
}

[[noreturn]] inline void reject(const char* call, const std::string& cause) {
  reject(call, cause.c_str());
}

[[noreturn]] inline void reject_dimension(const char* call, std::size_t index,
                                          const std::string& cause) {
  reject(call, text("dimension %zu: %s", index, cause.c_str()));
}

/// Stands in for an error that there is no memory to describe. Copying it allocates nothing.
CUFERRY_COLD inline const error& spare_error() {
  static const auto* const spare =
      new error(std::make_error_code(std::errc::not_enough_memory),
                "cuferry: a transfer failed, and there was no memory to tell why");
  return *spare;
}

/// Returns the error that `make()` does, or the spare one if there is no memory for that.
template <class Make>
error error_or_spare(const Make& make) {
  try {
    return make();
  } catch (const std::bad_alloc&) {
    return spare_error();
  }
}

CUFERRY_DETAIL_END
