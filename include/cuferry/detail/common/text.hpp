#pragma once

#include <cuferry/detail/common/macros.hpp>

#include <cstdarg>
#include <cstddef>
#include <cstdio>
#include <string>

CUFERRY_DETAIL_BEGIN

/// What `printf` would print. Joining strings instead takes every caller much longer to compile.
// NOLINTNEXTLINE(modernize-avoid-variadic-functions)
CUFERRY_COLD __attribute__((format(printf, 1, 2))) inline std::string text(const char* format,
                                                                           ...) {
  std::va_list values;
  va_start(values, format);
  const int length = std::vsnprintf(nullptr, 0, format, values);
  va_end(values);
  std::string result(static_cast<std::size_t>(length), '\0');
  va_start(values, format);
  std::vsnprintf(result.data(), result.size() + 1, format, values);
  va_end(values);
  return result;
}

CUFERRY_DETAIL_END
