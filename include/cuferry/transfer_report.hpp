#pragma once

#include <cuferry/detail/common/failure.hpp>
#include <cuferry/route.hpp>
#include <cuferry/statistics.hpp>

#include <chrono>
#include <cstddef>
#include <optional>

CUFERRY_NAMESPACE_BEGIN

/// How long a transfer took, in seconds. Only one with `policy::timed` has a time.
class transfer_time {
 public:
  using duration = std::chrono::duration<double>;

  transfer_time() = default;
  explicit transfer_time(duration taken) : taken_(taken) {}

  [[nodiscard]] bool measured() const { return taken_.has_value(); }

  /// @throws error if it was not measured, and so do `count` and the conversion.
  [[nodiscard]] duration get() const {
    if (taken_) return *taken_;
    detail::reject("transfer_report",
                   "the transfer has no time; for one, it must have .timed() in its policy and "
                   "some bytes, and be neither detached nor captured");
  }

  [[nodiscard]] double count() const { return get().count(); }
  operator duration() const { return get(); }

 private:
  std::optional<duration> taken_;
};

/// What a completed transfer did. For a batch whose parts went different ways, `via` and `staged`
/// are those of the largest part.
struct transfer_report {
  std::size_t bytes = 0;   ///< Without padding; for a conversion, in the type that travelled.
  route via = route::dma;  ///< Never `automatic`.
  bool staged = false;     ///< Whether it passed through the engine's pinned memory.
  fallback fell_back = fallback::none;

  /// From when its stream got to it until its last byte arrived, or its file was safe.
  transfer_time time{};

  /// @throws error if the transfer was not `timed()`.
  [[nodiscard]] double bytes_per_second() const {
    return static_cast<double>(bytes) / time.count();
  }
};

CUFERRY_NAMESPACE_END
