#pragma once

// What was measured. Times are medians, in seconds.

#include <array>
#include <cstddef>
#include <optional>
#include <string>

namespace report {

enum class way { up, down };

inline const char* name_of(way towards) { return towards == way::up ? "up" : "down"; }

struct outcome {
  std::size_t rounds = 0;            ///< Zero if the case didn't run, and then it has no times.
  std::optional<std::string> error;  ///< Why it didn't.

  [[nodiscard]] bool ran() const { return rounds != 0; }
};

/// One copy, by `cudaMemcpy` and by cuferry.
struct copy_case : outcome {
  copy_case(const char* called, way direction) : name(called), towards(direction) {}

  [[nodiscard]] double raw_rate() const { return static_cast<double>(bytes) / raw; }
  [[nodiscard]] double cuferry_rate() const { return static_cast<double>(bytes) / cuferry; }

  const char* name;
  way towards;
  std::size_t bytes = 0;
  double raw = 0;
  double cuferry = 0;
};

/// A small pinned download, while another stream has pinned bulk in flight.
struct small_copy_case : outcome {
  static constexpr std::size_t bytes = 800;
  std::size_t bulk_bytes = 0;
  double alone = 0;
  double behind_raw = 0;
  double beside_upload = 0;  ///< The bulk is raw, and goes the other way.
  double behind_cuferry = 0;
  double behind_background = 0;
  double urgent = 0;  ///< Behind raw bulk. In all the others, the small copy is raw.
};

struct figures {
  /// The user's own size. The `own` cases are smaller if it would take too much time or memory.
  std::size_t own_bytes = 0;
  copy_case own_up{"own_size", way::up};
  copy_case own_down{"own_size", way::down};
  copy_case pinned_up{"pinned", way::up};
  copy_case pinned_down{"pinned", way::down};
  copy_case pageable_up{"pageable", way::up};
  copy_case pageable_down{"pageable", way::down};
  copy_case first_touch{"first_touch", way::down};
  copy_case kernel_up{"kernel", way::up};  ///< Pinned memory; raw is DMA.
  copy_case kernel_down{"kernel", way::down};
  small_copy_case small;
  std::optional<std::string> fallback;  ///< Why cuferry left pageable copies to the driver.
  bool wrong_bytes = false;

  [[nodiscard]] std::array<const copy_case*, 9> copies() const {
    return {&pinned_up, &pinned_down, &pageable_up, &pageable_down, &first_touch,
            &kernel_up, &kernel_down, &own_up,      &own_down};
  }

  /// The time for `own_bytes`, at a rate that an `own` case measured.
  [[nodiscard]] double own_seconds(double rate) const {
    return static_cast<double>(own_bytes) / rate;
  }
};

}  // namespace report
