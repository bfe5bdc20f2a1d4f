#pragma once

#include <cuferry/detail/call/context.hpp>
#include <cuferry/detail/call/default_streams.hpp>
#include <cuferry/detail/os/pages.hpp>

#include <algorithm>
#include <cstddef>
#include <memory>
#include <vector>

CUFERRY_DETAIL_BEGIN

/// The size of the slots for a transfer of `bytes`, up to `most`. A short transfer gets smaller
/// slots, so that it still has enough chunks for its two stages to overlap.
inline std::size_t slot_bytes(std::uint64_t bytes, std::size_t most) {
  return std::clamp(floor_power_of_two(bytes / tuning::least_slots), tuning::min_slot, most);
}

/// The equal slots that the chunks of a file or callback transfer take in rotation. They are leased
/// from the engine's staging memory, or are ordinary memory if no staging memory is available. The
/// slots don't change after construction, so any thread may look one up.
class slot_ring {
 public:
  /// Waits for the stream's earlier work, and then takes about `wanted` bytes, in slots of up to
  /// `size` bytes. Every slot holds at least `least` bytes, even if that is more than `size`.
  slot_ring(const call_options& options, const device_set& devices, std::size_t wanted,
            std::size_t size, std::size_t least = 1) {
    const call_context call(options, devices, true);
    if (call.capturing) call.refuse_capture();
    const default_stream_links links(call);
    engine = call.engine;
    wait_for_earlier_work(options.stream, engine->events);

    leases_ = engine->rings.lend(std::max(wanted, size));
    size_ = std::min(size, floor_power_of_two(size_of(leases_) / 2));
    for (const auto& lease : leases_) {
      for (std::size_t at = 0; size_ >= least && at + size_ <= lease.size(); at += size_) {
        slots_.push_back(lease.data() + at);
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
  std::vector<lease_pool::lease> leases_;
  mapping unpinned_;
  std::vector<std::byte*> slots_;
  std::size_t size_ = 0;
};

CUFERRY_DETAIL_END
