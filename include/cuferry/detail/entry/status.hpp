#pragma once

#include <cuferry/types.h>
#include <cuferry/detail/common/failure.hpp>

#include <array>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <exception>
#include <new>
#include <string_view>
#include <system_error>

CUFERRY_DETAIL_BEGIN

/// The message of a thread's last failure. It is a plain array, because a string could not be set
/// once memory has run out, and would be destroyed before the static objects that may still copy.
/// It has room for the longest path that Linux takes.
inline std::array<char, 4608>& last_error_text() {
  thread_local std::array<char, 4608> message{};
  return message;
}

/// The code may come from another binary, whose `cuda_category()` can be another object.
inline cuferry_status status_of(const std::error_code& code) {
  const bool is_cuda = std::strcmp(code.category().name(), cuda_category().name()) == 0;
  return is_cuda ? code.value() : -code.value();
}

/// A message that is too long loses its middle, because its end names the cause.
CUFERRY_COLD inline cuferry_status keep_failure(const std::system_error& failure) {
  auto& kept = last_error_text();
  const std::string_view message = failure.what();
  const std::size_t half = kept.size() / 2 - 2;
  if (message.size() < kept.size()) {
    std::memcpy(kept.data(), message.data(), message.size() + 1);
  } else {
    std::snprintf(kept.data(), kept.size(), "%.*s...%s", static_cast<int>(half), failure.what(),
                  failure.what() + message.size() - half);
  }
  return status_of(failure.code());
}

CUFERRY_COLD inline cuferry_status keep_failure(int cause, const char* call, const char* what) {
  auto& kept = last_error_text();
  std::snprintf(kept.data(), kept.size(), "cuferry::%s: %s", call, what);
  return -cause;
}

/// Runs `body`, and turns what it throws into a status and the thread's last error. `call` is read
/// only then, so `body` may change it.
template <class Body>
cuferry_status guarded(const char* const& call, const Body& body) {
  try {
    body();
    return 0;
  } catch (const std::system_error& failure) {
    return keep_failure(failure);
  } catch (const std::bad_alloc&) {
    return keep_failure(ENOMEM, call, "allocating host memory: Cannot allocate memory");
  } catch (const std::exception& failure) {
    return keep_failure(ENOTRECOVERABLE, call, failure.what());
  }
}

CUFERRY_DETAIL_END
