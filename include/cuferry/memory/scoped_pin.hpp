#pragma once

#include <cuferry/config.hpp>
#include <cuferry/detail/front/range.hpp>
#include <cuferry/status.hpp>

#include <cstddef>
#include <memory>
#include <utility>

CUFERRY_NAMESPACE_BEGIN

/// Pins existing host memory while it lives, for every device. Move-only. The memory must outlive
/// it, and unpinning waits for the device.
///
/// That pays only for memory which is copied many times. A range that is pinned already, in whole
/// or in part, stays as it is; if another `scoped_pin` holds all of it, the two share that.
class scoped_pin {
 public:
  scoped_pin() = default;

  /// Zero bytes is a no-op, and so is any pin once the process is exiting.
  /// @throws error if it is not host memory, there is no such device, or the system refuses.
  CUFERRY_PER_BINARY scoped_pin(const void* data, std::size_t bytes, int device = current_device) {
    cuferry_pin* made = nullptr;
    int whole = 0;
    throw_on_error(cuferry_pin_create(data, bytes, device, &made, &whole));
    held_ = {made, cuferry_pin_release};
    whole_ = whole != 0;
  }

  template <class Range, class = detail::pointee_t<Range>>
  // NOLINTNEXTLINE(bugprone-forwarding-reference-overload): a scoped_pin is no range
  CUFERRY_PER_BINARY explicit scoped_pin(Range&& range)
      : scoped_pin(detail::data_of(range), detail::size_in_bytes("scoped_pin", range)) {
    detail::require_lasting<Range, Range>();
  }

  scoped_pin(scoped_pin&& other) noexcept
      : held_(std::move(other.held_)), whole_(std::exchange(other.whole_, false)) {}

  scoped_pin& operator=(scoped_pin&& other) noexcept {
    held_ = std::move(other.held_);
    whole_ = std::exchange(other.whole_, false);
    return *this;
  }

  ~scoped_pin() = default;

  /// Whether one registration covers the range, whoever made it. If not, cuferry stages its copies.
  [[nodiscard]] bool pinned() const { return whole_; }

 private:
  std::unique_ptr<cuferry_pin, void (*)(cuferry_pin*)> held_{nullptr, nullptr};
  bool whole_ = false;
};

CUFERRY_NAMESPACE_END
