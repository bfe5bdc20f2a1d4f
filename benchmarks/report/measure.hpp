#pragma once

#include <cstddef>
#include <functional>
#include <string>

#include "figures.hpp"

namespace report {

struct limits {
  std::size_t buffer_bytes;
  double case_seconds = 1.2;
  double total_seconds = 45;  ///< No case starts after this.
};

/// Hears of each case as it starts.
using progress = std::function<void(const std::string& name, std::size_t done, std::size_t total)>;

/// Runs every case on the current device. One that fails keeps its error, and the rest go on.
/// @throws std::exception if the memory that they all need can't be had or copied.
figures measure(std::size_t own_bytes, const limits& within, const progress& starting);

}  // namespace report
