#pragma once

// The driver for stages that may be slow or call CUDA: a disk, or the caller's own code. The
// calling thread hands each slot from one stage to the other, so the stream never waits for either.

#include <cuferry/detail/dispatch/completion.hpp>
#include <cuferry/detail/dispatch/slot_ring.hpp>
#include <cuferry/detail/file/windows.hpp>
#include <cuferry/detail/shapes/batch_sort.hpp>
#include <cuferry/segment.hpp>

#include <algorithm>
#include <cstddef>
#include <functional>
#include <string>
#include <utility>
#include <vector>

CUFERRY_NAMESPACE_BEGIN
namespace detail {

/// Looks up memory that is about to move in parts. Those could run on unnoticed into a neighbour.
inline memory_info inspect_whole(const char* call, const std::string& name, const void* data,
                                 std::size_t bytes) {
  const memory_info found = inspect(data, bytes);
  if (!found.whole() && found.kind != memory_kind::pageable &&
      !(is_virtual(found) && is_accessible(found, access_right::none))) {
    reject(call, name + " has " + std::to_string(bytes) + " bytes, but its allocation ends after " +
                     std::to_string(found.extent));
  }
  return found;
}

/// The stage that moves slots across the link, as batches of pinned memory. `List` adds a chunk's
/// pieces to a vector. Destruction waits for those in flight.
template <class List>
class link_stage {
 public:
  link_stage(const char* call, call_options options, const slot_ring& ring, List list)
      : call_(call),
        options_(std::move(options)),
        home_(ring.engine->owner),
        list_(std::move(list)),
        flights_(ring.count()) {
    options_.timed = options_.read_now = false;
  }

  static bool runs_inline() { return false; }

  CUFERRY_PER_BINARY void start(std::size_t number) {
    pieces_.clear();
    list_(number, pieces_);
    const context_scope scope(home_);
    at(number) = submit_batch(call_, pieces_.data(), pieces_.size(), cudaMemcpyDefault, options_,
                              mode::step);
  }

  bool ready(std::size_t number) { return at(number).ready(); }
  void wait(std::size_t number) { at(number).wait(); }

 private:
  awaited& at(std::size_t number) { return flights_[number % flights_.size()]; }

  const char* call_;
  call_options options_;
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
CUFERRY_PER_BINARY void pump(std::size_t count, std::size_t depth, First&& first, Second&& second,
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
CUFERRY_PER_BINARY inline void pump_chunks(const char* call, direction way, const void* data,
                                           std::size_t bytes, std::size_t element,
                                           const std::function<void(std::byte*, std::size_t)>& use,
                                           const call_options& options, mode) {
  if (bytes == 0) return;
  const bool upload = way == direction::upload;
  const std::string side = upload ? "destination" : "source";
  validate_side(call, side.c_str(), data, bytes);
  device_set devices;
  devices.add(inspect_whole(call, "the " + side, data, bytes).device);
  const slot_ring ring(call, options, devices, std::min(bytes, tuning::callback_ring),
                       slot_bytes(bytes, tuning::max_callback_slot), element);
  const std::size_t step = round_down(ring.slot_size(), element);
  const auto chunk_bytes = [&](std::size_t i) { return std::min(step, bytes - i * step); };

  link_stage link(call, options, ring, [&](std::size_t i, std::vector<segment>& pieces) {
    std::byte* const part = pointer_to(address_of(data) + i * step);
    pieces.push_back(upload ? segment{part, ring[i], chunk_bytes(i)}
                            : segment{ring[i], part, chunk_bytes(i)});
  });
  const inline_stage callers{[&](std::size_t i) { use(ring[i], chunk_bytes(i) / element); }};
  const std::size_t count = round_up(bytes, step) / step;
  if (upload) {
    pump(count, ring.count(), callers, link, [](std::size_t) {});
  } else {
    pump(count, ring.count(), link, callers, [](std::size_t) {});
  }
}

}  // namespace detail
CUFERRY_NAMESPACE_END
