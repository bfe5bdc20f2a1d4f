#include "units.hpp"

#include <strings.h>

#include <array>
#include <cmath>
#include <iomanip>
#include <sstream>

namespace report {
namespace {

struct unit {
  const char* name;
  std::size_t bytes;
};

constexpr std::array<unit, 9> size_units{{{"TiB", std::size_t{1} << 40},
                                          {"TB", 1'000'000'000'000},
                                          {"GiB", std::size_t{1} << 30},
                                          {"GB", 1'000'000'000},
                                          {"MiB", std::size_t{1} << 20},
                                          {"MB", 1'000'000},
                                          {"KiB", std::size_t{1} << 10},
                                          {"kB", 1'000},
                                          {"B", 1}}};

}  // namespace

std::string size_text(std::size_t bytes) {
  for (const auto& [name, size] : size_units) {
    if (bytes >= size && bytes % size == 0 && bytes / size < 1000) {
      return std::to_string(bytes / size) + " " + name;
    }
  }
  for (const auto& [name, size] : size_units) {
    if (bytes >= size && size % 1000 == 0) {
      return number_text(static_cast<double>(bytes) / static_cast<double>(size)) + " " + name;
    }
  }
  return "0 B";
}

std::string time_text(double seconds) {
  if (seconds >= 1) return number_text(seconds) + " s";
  return seconds >= 1e-3 ? number_text(seconds * 1e3) + " ms" : number_text(seconds * 1e6) + " us";
}

std::string rate_text(double bytes_a_second) { return number_text(bytes_a_second / 1e9) + " GB/s"; }

std::string number_text(double value) {
  int decimals = 0;
  while (decimals < 3 && value * std::pow(10, decimals) < 99.95) ++decimals;
  std::ostringstream out;
  out << std::fixed << std::setprecision(decimals) << value;
  return out.str();
}

std::string count_text(int count, const std::string& noun) {
  return std::to_string(count) + " " + noun + (count == 1 ? "" : "s");
}

std::optional<std::size_t> parse_size(const std::string& text) {
  std::istringstream in(text);
  double count = 0;
  std::string given = "B";
  std::string rest;
  if (!(in >> count) || in >> given >> rest) return std::nullopt;
  for (const auto& [name, size] : size_units) {
    const double bytes = count * static_cast<double>(size);
    if (::strcasecmp(given.c_str(), name) == 0 && bytes >= 1 && bytes <= 1e15) {
      return static_cast<std::size_t>(std::llround(bytes));
    }
  }
  return std::nullopt;
}

}  // namespace report
