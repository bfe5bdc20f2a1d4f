#pragma once

// The driver for stages that may be slow or call CUDA: a disk, or the caller's own code. The
// calling thread hands each slot from one stage to the other, so the stream never waits for either.

#include <cuferry/core/segment.hpp>
#include <cuferry/detail/host/pages.hpp>
#include <cuferry/detail/pipeline/batch.hpp>
#include <cuferry/detail/pipeline/in_flight.hpp>
#include <cuferry/detail/pipeline/venue.hpp>
#include <cuferry/detail/plan/windows.hpp>

#include <sys/mman.h>

#include <algorithm>
#include <cstddef>
#include <memory>
#include <string>
#include <utility>
#include <vector>

CUFERRY_NAMESPACE_BEGIN
namespace detail {

/// Untouched memory for direct I/O, which a fork must not turn into copy-on-write pages.
inline mapping map_buffer(std::size_t bytes) {
  mapping pages = map_pages(bytes);
  ::madvise(pages.get(), bytes, MADV_DONTFORK);
  return pages;
}

/// Looks up memory that is about to move in parts. Those could run on unnoticed into a neighbour.
inline memory_info inspect_whole(const char* call, const std::string& name, const void* data,
                                 std::size_t bytes) {
  const memory_info found = inspect(data, bytes);
  if (!found.whole() && found.kind != memory_kind::pageable) {
    reject(call, name + " has " + std::to_string(bytes) + " bytes, but its allocation ends after " +
                     std::to_string(found.extent));
  }
  return found;
}

/// Equal slots of staging memory, or of ordinary memory if there is none to be had.
class slot_ring {
 public:
  /// Waits for the stream's earlier work, and then takes up to `wanted` bytes in slots of up to
  /// `size`. They hold at least `least` each.
  CUFERRY_PER_BINARY slot_ring(const char* call, const options& how, int device, std::size_t wanted,
                               std::size_t size, std::size_t least = 1) {
    const venue where(call, how, mode::blocking, device, true);
    if (where.capturing) where.refuse_capture();
    where.wait_for_callers_stream();
    engine = where.engine;
    wait_for_earlier_work(how.stream, engine->events);

    leases_ = engine->rings.lend(std::max(wanted, size));
    std::size_t held = 0;
    for (const auto& lease : leases_) held += lease.size();
    size_ = std::min(size, floor_power_of_two(held / 2));
    for (const auto& lease : leases_) {
      for (std::size_t at = 0; size_ >= least && at + size_ <= lease.size(); at += size_) {
        slots_.push_back(static_cast<std::byte*>(lease.data()) + at);
      }
    }
    if (!slots_.empty()) return;
    if (leases_.empty()) {
      engine->count_fallback(engine->rings.pool().refused() ? fallback::pinning_refused
                                                            : fallback::pool_exhausted);
    }
    leases_.clear();
    size_ = round_up(std::max(size, least), page_size());
    unpinned_ = map_buffer(2 * size_);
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

/// The stage that moves slots across the link, as batches of pinned memory. `List` adds a chunk's
/// pieces to a vector. Destruction waits for those in flight.
template <class List>
class link_stage {
 public:
  link_stage(const char* call, const options& how, const slot_ring& ring, List list)
      : call_(call),
        how_(how),
        home_(ring.engine->owner),
        list_(std::move(list)),
        flights_(ring.count()) {}

  static bool runs_inline() { return false; }

  CUFERRY_PER_BINARY void start(std::size_t number) {
    pieces_.clear();
    list_(number, pieces_);
    const context_scope scope(home_);
    at(number) =
        submit_batch(call_, pieces_.data(), pieces_.size(), cudaMemcpyDefault, how_, mode::async);
  }

  bool ready(std::size_t number) { return at(number).ready(); }
  void wait(std::size_t number) { at(number).wait(); }

 private:
  awaited& at(std::size_t number) { return flights_[number % flights_.size()]; }

  const char* call_;
  const options& how_;
  context home_;
  List list_;
  std::vector<segment> pieces_;
  std::vector<awaited> flights_;
};

/// The stage that runs the caller's own code, on its thread.
template <class Task>
struct inline_stage {
  static bool runs_inline() { return true; }
  void start(std::size_t number) const { task(number); }
  static bool ready(std::size_t) { return true; }
  static void wait(std::size_t) {}

  Task task;
};

template <class Task>
inline_stage(Task) -> inline_stage<Task>;

/// Takes `count` chunks in order through two stages, at most `depth` at a time, and calls `ended`
/// for each.
template <class First, class Second, class Ended>
CUFERRY_PER_BINARY void drive(std::size_t count, std::size_t depth, First&& first, Second&& second,
                              const Ended& ended) {
  std::size_t started = 0;
  std::size_t passed = 0;
  for (std::size_t done = 0; done < count;) {
    // A stage that keeps this thread busy hands each chunk on before it takes the next.
    const bool has_room = started < std::min(count, done + depth);
    if (has_room && (passed == started || !first.runs_inline())) {
      first.start(started++);
    } else if (done < passed && (passed == started || second.ready(done))) {
      second.wait(done);
      ended(done++);
    } else {
      first.wait(passed);
      second.start(passed++);
    }
  }
}

/// Takes a range through slots, for each of which it calls `use(slot, elements)`.
template <class Use>
CUFERRY_PER_BINARY void drive_chunks(const char* call, direction way, const void* data,
                                     std::size_t bytes, std::size_t element, const options& how,
                                     const Use& use) {
  if (bytes == 0) return;
  const bool upload = way == direction::upload;
  const std::string side = upload ? "destination" : "source";
  validate_side(call, side.c_str(), data, bytes);
  const slot_ring ring(call, how, inspect_whole(call, "the " + side, data, bytes).device,
                       std::min(bytes, tuning::callback_ring),
                       slot_bytes(bytes, tuning::max_callback_slot), element);
  const std::size_t step = round_down(ring.slot_size(), element);
  const auto chunk_bytes = [&](std::size_t i) { return std::min(step, bytes - i * step); };

  link_stage link(call, how, ring, [&](std::size_t i, std::vector<segment>& pieces) {
    std::byte* const part = pointer_to(address_of(data) + i * step);
    pieces.push_back(upload ? segment{part, ring[i], chunk_bytes(i)}
                            : segment{ring[i], part, chunk_bytes(i)});
  });
  const inline_stage callers{[&](std::size_t i) { use(ring[i], chunk_bytes(i) / element); }};
  const std::size_t count = round_up(bytes, step) / step;
  if (upload) {
    drive(count, ring.count(), callers, link, [](std::size_t) {});
  } else {
    drive(count, ring.count(), link, callers, [](std::size_t) {});
  }
}

}  // namespace detail
CUFERRY_NAMESPACE_END
