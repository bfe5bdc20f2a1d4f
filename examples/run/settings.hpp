#pragma once

// The environment variables of cuferry-run. The launcher checks them, and the preloaded library
// reads them again in each process.

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <optional>

namespace run {

inline constexpr const char* report_variable = "CUFERRY_RUN_REPORT";

/// The value of `report_variable` that asks for a table on stderr instead of a file.
inline constexpr const char* report_to_stderr = "1";

struct settings {
  [[nodiscard]] bool needs_engine() const { return !is_off || report != nullptr; }

  bool is_off = false;           ///< Every copy is left to the driver.
  const char* report = nullptr;  ///< Null for none, `report_to_stderr`, or the path of a file.
  int workers = 0;               ///< Zero is cuferry's default.
  int staging_mib = 0;           ///< Zero is cuferry's default.
};

/// The variable's value, or null if it is unset or empty.
inline const char* variable(const char* name) {
  const char* const value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe)
  return value != nullptr && *value != '\0' ? value : nullptr;
}

/// Zero if the variable is not set. If it is not a number up to `most`, this says so on stderr.
inline std::optional<int> number_variable(const char* name, int most) {
  const char* const text = variable(name);
  if (text == nullptr) return 0;
  char* end = nullptr;
  const long value = std::strtol(text, &end, 10);
  if (*end == '\0' && value >= 0 && value <= most) return static_cast<int>(value);
  std::fprintf(stderr, "cuferry-run: %s is \"%s\", but must be a whole number from 0 to %d\n", name,
               text, most);
  return std::nullopt;
}

/// Gives nothing if a variable is malformed, after a message on stderr.
inline std::optional<settings> read_settings() {
  const auto is_off = number_variable("CUFERRY_RUN_OFF", 1);
  const auto workers = number_variable("CUFERRY_RUN_WORKERS", 256);
  const auto staging_mib = number_variable("CUFERRY_RUN_STAGING_MIB", 65536);
  if (!is_off || !workers || !staging_mib) return std::nullopt;
  const char* report = variable(report_variable);
  if (report != nullptr && std::strcmp(report, "0") == 0) report = nullptr;
  return settings{*is_off == 1, report, *workers, *staging_mib};
}

}  // namespace run
