#pragma once

#include <cuferry/detail/call/context.hpp>
#include <cuferry/detail/call/default_streams.hpp>
#include <cuferry/detail/os/pages.hpp>

#include <algorithm>
#include <cstddef>
#include <memory>
#include <vector>

CUFERRY_NAMESPACE_BEGIN
namespace detail {

/// Equal slots of staging memory, or of ordinary memory if there is none to be had.
class slot_ring {
 public:
  /// Waits for the stream's earlier work, and then takes up to `wanted` bytes in slots of up to
  /// `size`. They hold at least `least` each.
  CUFERRY_PER_BINARY slot_ring(const char* call, const call_options& options,
                               const device_set& devices, std::size_t wanted, std::size_t size,
                               std::size_t least = 1) {
    const call_context where(call, options, mode::blocking, devices, true);
    if (where.capturing) where.refuse_capture();
    const default_stream_links links(where);
    engine = where.engine;
    wait_for_earlier_work(options.stream, engine->events);

    leases_ = engine->rings.lend(std::max(wanted, size));
    size_ = std::min(size, floor_power_of_two(size_of(leases_) / 2));
    for (const auto& lease : leases_) {
      for (std::size_t at = 0; size_ >= least && at + size_ <= lease.size(); at += size_) {
        slots_.push_back(static_cast<std::byte*>(lease.data()) + at);
      }
    }
    if (!slots_.empty()) return;
    if (leases_.empty()) engine->count_fallback(engine->rings.why_no_memory());
    leases_.clear();
    size_ = round_up(std::max(size, least), page_size());
    unpinned_ = map_unshared_pages(2 * size_);
    slots_ = {unpinned_.get(), unpinned_.get() + size_};
  }

  [[nodiscard]] std::size_t count() const { return slots_.size(); }
  [[nodiscard]] std::size_t slot_size() const { return size_; }

  /// The slot of the chunk with that number.
  [[nodiscard]] std::byte* operator[](std::size_t number) const {
    return slots_[number % slots_.size()];
  }

  std::shared_ptr<engine_state> engine;

 private:
  std::vector<staging_pool::lease> leases_;
  mapping unpinned_;
  std::vector<std::byte*> slots_;
  std::size_t size_ = 0;
};

}  // namespace detail
CUFERRY_NAMESPACE_END
