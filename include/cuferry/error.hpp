#pragma once

#include <cuferry/detail/common/text.hpp>

#include <cstring>
#include <exception>
#include <new>
#include <string>
#include <system_error>

CUFERRY_NAMESPACE_BEGIN

/// What cuferry throws. `code()` holds a `cudaError_t` in `cuda_category()`, or else an `errno`
/// value: `std::errc::invalid_argument` for bad input.
class error : public std::system_error {
 public:
  using std::system_error::system_error;
};

namespace detail {

// Hides cuferry::memcpy from the code in this namespace.
using std::memcpy;  // NOLINT(misc-unused-using-decls)

[[noreturn]] CUFERRY_COLD inline void fail(std::errc code, const char* call, const char* cause) {
  throw error(std::make_error_code(code), text("cuferry::%s: %s", call, cause));
}

[[noreturn]] inline void reject(const char* call, const char* cause) {
  fail(std::errc::invalid_argument, call, cause);
}

[[noreturn]] inline void reject(const char* call, const std::string& cause) {
  reject(call, cause.c_str());
}

/// Carries a `std::bad_alloc` from one of the caller's own callbacks, which must stay what it is.
struct callers_exception {
  std::exception_ptr thrown;
};

template <class Callback, class... Arguments>
void call_back(Callback& callback, Arguments... arguments) {
  try {
    callback(arguments...);
  } catch (const std::bad_alloc&) {
    throw callers_exception{std::current_exception()};  // NOLINT(bugprone-std-exception-baseclass)
  }
}

/// Runs `body`, and turns a failed allocation into an `error`.
template <class Body>
CUFERRY_PER_BINARY decltype(auto) with_errors_only(const char* call, const Body& body) {
  try {
    return body();
  } catch (const std::bad_alloc&) {
    fail(std::errc::not_enough_memory, call, "allocating host memory");
  } catch (const callers_exception& carried) {
    std::rethrow_exception(carried.thrown);
  }
}

}  // namespace detail
CUFERRY_NAMESPACE_END
