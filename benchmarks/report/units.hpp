#pragma once

// Quantities as people write them.

#include <cstddef>
#include <optional>
#include <string>

namespace report {

std::string size_text(std::size_t bytes);
std::string time_text(double seconds);
std::string rate_text(double bytes_a_second);

/// A number of about three significant digits, with no exponent.
std::string number_text(double value);

/// "1 CPU", "2 CPUs".
std::string count_text(int count, const std::string& noun);

/// Reads "800", "64KiB" or "1.5 GB". Empty unless that is from one byte to a petabyte.
std::optional<std::size_t> parse_size(const std::string& text);

}  // namespace report
