#pragma once

#include <cuferry/core/route.hpp>
#include <cuferry/core/statistics.hpp>

#include <chrono>
#include <cstddef>

CUFERRY_NAMESPACE_BEGIN

/// What a completed transfer did. For a batch whose parts went different ways, `via` and `staged`
/// are those of the largest part.
struct transfer_report {
  std::size_t bytes = 0;   ///< Without padding; for a conversion, in the type that travelled.
  route via = route::dma;  ///< Never `automatic`.
  bool staged = false;     ///< Whether it passed through the engine's pinned memory.
  fallback fell_back = fallback::none;

  /// From when its stream got to it until its last byte arrived, or its file was safe. Zero under
  /// `policy::untimed`.
  std::chrono::duration<double> time{};

  /// Zero if `time` is.
  [[nodiscard]] double bytes_per_second() const {
    return time.count() > 0 ? static_cast<double>(bytes) / time.count() : 0;
  }
};

namespace detail {

/// Sums up the parts of a transfer, but for their times.
struct report_tally {
  void add(const transfer_report& part) {
    ++parts;
    total.bytes += part.bytes;
    if (part.fell_back != fallback::none) total.fell_back = part.fell_back;
    if (part.bytes < largest) return;
    largest = part.bytes;
    total.via = part.via;
    total.staged = part.staged;
  }

  transfer_report total;
  std::size_t parts = 0;
  std::size_t largest = 0;
};

}  // namespace detail
CUFERRY_NAMESPACE_END
