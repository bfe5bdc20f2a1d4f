#pragma once

#include <cuferry/core/version.hpp>

#include <fstream>
#include <string>

CUFERRY_NAMESPACE_BEGIN
namespace detail {

/// The first whitespace-separated number in a `/sys` file, or -1 if it is missing or holds none.
inline long long read_number(const std::string& path) {
  long long value = 0;
  return std::ifstream(path) >> value ? value : -1;
}

}  // namespace detail
CUFERRY_NAMESPACE_END
