#pragma once

#include <cuferry/types.h>
#include <cuferry/detail/common/failure.hpp>

#include <new>
#include <string>
#include <string_view>
#include <system_error>

CUFERRY_DETAIL_BEGIN

/// The exception for a failed call of the C API, whose `what()` is that call's message.
CUFERRY_COLD inline error error_of(cuferry_status status, std::string_view message) {
  const std::error_code code = status > 0 ? std::error_code(status, cuda_category())
                                          : std::error_code(-status, std::generic_category());
  // The message ends with the code's own text, which `std::system_error` is about to add again.
  const std::string ending = ": " + code.message();
  if (message.size() >= ending.size() && message.substr(message.size() - ending.size()) == ending) {
    message.remove_suffix(ending.size());
  }
  return {code, std::string(message)};
}

/// Runs `body`, and turns a failed allocation into an `error` of the public call `call`.
template <class Body>
auto with_errors_only(const char* call, const Body& body) {
  try {
    return body();
  } catch (const std::bad_alloc&) {
    fail(std::errc::not_enough_memory, call, "allocating host memory");
  }
}

CUFERRY_DETAIL_END
