#pragma once

#include <cuferry/cuferry.h>
#include <cuferry/detail/front/status_error.hpp>

CUFERRY_NAMESPACE_BEGIN

/// For a program that mixes the two APIs.
/// @throws error with the thread's last message, unless `status` is zero.
CUFERRY_PER_BINARY inline void throw_on_error(cuferry_status status) {
  if (status == 0) return;
  throw detail::error_or_spare([=] { return detail::error_of(status, cuferry_last_error()); });
}

CUFERRY_NAMESPACE_END
