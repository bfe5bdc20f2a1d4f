#include "arguments.hpp"

#include <getopt.h>

#include <array>
#include <charconv>
#include <stdexcept>
#include <string>

#include "units.hpp"

namespace report {
namespace {

[[noreturn]] void reject(const std::string& problem, const std::string& word) {
  throw std::invalid_argument(problem + " '" + word + "'");
}

int device_from(const std::string& word) {
  int device = -1;
  const char* const end = word.data() + word.size();
  if (std::from_chars(word.data(), end, device).ptr == end && device >= 0) return device;
  reject("--device takes a number from 0, not", word);
}

std::size_t size_from(const std::string& word) {
  if (const auto bytes = parse_size(word)) return *bytes;
  reject("--size takes a size from 1B to 1000TB, such as 800, 64KiB or 1.5GB, not", word);
}

}  // namespace

arguments parse_arguments(int count, char** words) {
  constexpr std::array<option, 5> options{{{"device", required_argument, nullptr, 'd'},
                                           {"size", required_argument, nullptr, 's'},
                                           {"json", no_argument, nullptr, 'j'},
                                           {"help", no_argument, nullptr, 'h'},
                                           {}}};
  arguments given;
  optind = 0;  // Forgets an earlier parse.
  for (int at = 1;; at = optind) {
    // "+" keeps the words in order, so that `at` is the one being read; ":" keeps getopt quiet.
    // NOLINTNEXTLINE(concurrency-mt-unsafe)
    switch (::getopt_long(count, words, "+:d:s:jh", options.data(), nullptr)) {
      case 'd':
        given.device = device_from(optarg);
        break;
      case 's':
        given.own_bytes = size_from(optarg);
        break;
      case 'j':
        given.json = true;
        break;
      case 'h':
        given.help = true;
        break;
      case ':':
        reject("a value is missing after", words[at]);
      case -1:
        if (optind < count) reject("unexpected argument", words[optind]);
        return given;
      default:
        reject("unknown option", words[at]);
    }
  }
}

}  // namespace report
