#pragma once

#include <cuferry/detail/common/text.hpp>
#include <cuferry/error.hpp>

#include <cstddef>
#include <cstring>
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

CUFERRY_DETAIL_END
