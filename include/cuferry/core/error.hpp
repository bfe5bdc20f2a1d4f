#pragma once

#include <cuferry/core/version.hpp>

#include <cstring>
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

[[noreturn]] inline void reject(const char* call, const std::string& cause) {
  throw error(std::make_error_code(std::errc::invalid_argument),
              std::string("cuferry::") + call + ": " + cause);
}

}  // namespace detail
CUFERRY_NAMESPACE_END
