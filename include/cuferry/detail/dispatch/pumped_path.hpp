#pragma once

// The path for transfers whose host side may be slow or may call CUDA: a disk, or the caller's own
// code. A stream must never wait at a gate for those, because while it waits, any CUDA call in the
// process can block. So the calling thread *pumps*: it hands each slot from one stage to the other,
// and enqueues a slot's copy only when the slot is ready.

#include <cuferry/detail/dispatch/completion.hpp>
#include <cuferry/detail/dispatch/slot_ring.hpp>
#include <cuferry/detail/dispatch/submit.hpp>
#include <cuferry/segment.hpp>

#include <algorithm>
#include <cstddef>
#include <functional>
#include <string>
#include <utility>
#include <vector>

CUFERRY_DETAIL_BEGIN

/// The stage of a `pump` that moves slots across the link, each as one batch. `List` is called with
/// a chunk's number and a vector, to which it adds that chunk's pieces. Only the pumping thread
/// uses the stage, and destroying it waits for the batches that are in flight.
template <class List>
class link_stage {
 public:
  link_stage(const call_options& options, const slot_ring& ring, List list)
      : options_(options),
        home_(ring.engine->owner),
        list_(std::move(list)),
        copies_(ring.count()) {
    options_.mode = call_mode::step;
    options_.timed = options_.read_now = false;
  }

  static bool runs_inline() { return false; }

  void start(std::size_t number) {
    pieces_.clear();
    list_(number, pieces_);
    const context_scope scope(home_);
    at(number) = submit_batch(options_, pieces_.data(), pieces_.size(), cudaMemcpyDefault);
  }

  bool ready(std::size_t number) { return !at(number) || at(number)->wait_for({}); }
  void wait(std::size_t number) {
    if (const completion_ptr ended = std::move(at(number))) ended->finish();
  }

 private:
  completion_ptr& at(std::size_t number) { return copies_[number % copies_.size()]; }

  call_options options_;
  context home_;
  List list_;
  std::vector<segment> pieces_;
  std::vector<completion_ptr> copies_;
};

/// The stage of a `pump` that runs the caller's own code, on the pumping thread.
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

/// Takes `count` chunks in order through two stages, with at most `depth` chunks under way at a
/// time. It calls `ended(number)` once a chunk has left the second stage.
template <class First, class Second, class Ended>
void pump(std::size_t count, std::size_t depth, First&& first, Second&& second,
          const Ended& ended) {
  std::size_t started = 0;
  std::size_t passed = 0;
  for (std::size_t done = 0; done < count;) {
    // A first stage that runs inline keeps this thread busy. So each of its chunks is passed to the
    // second stage before the next is started, or the two stages would not overlap.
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

/// Uploads to, or downloads from, the `bytes` at `data`, one slot at a time. For each slot it calls
/// `use(slot, elements)`, which fills the slot for an upload and reads it for a download.
inline void pump_chunks(const call_options& options, direction way, const void* data,
                        std::size_t bytes, std::size_t element,
                        const std::function<void(std::byte*, std::size_t)>& use) {
  if (bytes == 0) return;
  const bool upload = way == direction::upload;
  const std::string side = upload ? "destination" : "source";
  validate_side(options.name, side.c_str(), data, bytes);
  const memory_info found = inspect(data, bytes);
  if (overruns_allocation(found)) reject_overrun(options.name, side, found);
  device_set devices;
  devices.add(found.device);
  const slot_ring ring(options, devices, std::min(bytes, tuning::callback_ring),
                       slot_bytes(bytes, tuning::max_callback_slot), element);
  const std::size_t step = round_down(ring.slot_size(), element);
  const auto chunk_bytes = [&](std::size_t i) { return std::min(step, bytes - i * step); };

  link_stage link(options, ring, [&](std::size_t i, std::vector<segment>& pieces) {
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

CUFERRY_DETAIL_END
