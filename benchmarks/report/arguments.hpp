#pragma once

#include <cstddef>
#include <string_view>

namespace report {

/// A 5000 x 5000 array of floats.
inline constexpr std::size_t example_bytes = sizeof(float) * 5000 * 5000;

struct arguments {
  int device = 0;
  std::size_t own_bytes = example_bytes;
  bool json = false;
  bool help = false;
};

inline constexpr std::string_view usage = R"(Usage: cuferry-report [options]

Measures copies between this machine's memory and a GPU, with and without
cuferry, and says what is slow and why. It takes under a minute. Run it on a
quiet GPU, with the CPUs and limits that your own program gets.

  -d, --device N   the GPU, as CUDA numbers them (default 0)
  -s, --size SIZE  the size of your own copies, such as 800, 64KiB or 1.5GB
                   (default 100MB, a 5000 x 5000 array of floats)
  -j, --json       print JSON instead of text
  -h, --help       print this help

The status is 0 after a report, 1 if there is no usable GPU or wrong bytes
arrived, and 2 for bad arguments.
)";

/// @throws std::invalid_argument with a message for the user.
arguments parse_arguments(int count, char** words);

}  // namespace report
