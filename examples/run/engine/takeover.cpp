#include "takeover.hpp"

#include <cuferry/cuferry.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstddef>
#include <cstdint>
#include <list>
#include <new>
#include <vector>

#include "decision.hpp"
#include "huge_pages.hpp"

namespace run {
namespace {

void* pointer_to(const side& own) {
  return reinterpret_cast<void*>(own.address);  // NOLINT(performance-no-int-to-ptr)
}

/// Runs `start(options, started)`, which is one copy function of the C API.
template <class Start>
bool run_copy(const request& call, bool may_block, const Start& start) {
  cuferry_options options = cuferry_on(call.stream);
  options.call_name = "cuferry-run";
  if (may_block) return start(&options, nullptr) == 0;
  options.flags = CUFERRY_READ_NOW;
  cuferry_transfer* started = nullptr;
  if (start(&options, &started) != 0) return false;
  // If there is no memory to detach it, releasing it waits.
  cuferry_transfer_detach(&started);
  cuferry_transfer_release(started);
  return true;
}

bool copy_box(const request& call, bool may_block, const piece& box) {
  const auto forward = [](std::size_t pitch) {
    return static_cast<std::ptrdiff_t>(std::min<std::size_t>(pitch, PTRDIFF_MAX));
  };
  const std::array<cuferry_dimension, 2> dimensions{
      {{box.height, forward(box.dst.row_pitch), forward(box.src.row_pitch)},
       {box.depth, forward(box.dst.plane_pitch), forward(box.src.plane_pitch)}}};
  return run_copy(call, may_block, [&](auto... last) {
    return cuferry_copy_strided(pointer_to(box.dst), pointer_to(box.src), box.width,
                                dimensions.data(), dimensions.size(), last...);
  });
}

}  // namespace

bool configure_engines(const settings& chosen) {
  cuferry_config config = cuferry_default_config();
  config.workers = chosen.workers;
  if (chosen.staging_mib > 0) {
    config.staging_bytes = static_cast<std::size_t>(chosen.staging_mib) << 20;
  }
  // After a call has returned, only a GPU fault can fail it. CUDA tells the program of that itself.
  config.on_error = [](void*, cuferry_status, const char*) {};
  if (cuferry_set_default_config(&config) != 0) return false;
  // cuferry's first call to the driver needs the dynamic loader's lock, which a thread that copies
  // must never wait for. So that call is made here, on the thread that loads the engine library.
  // Asking for a device that can't exist is such a call, and starts no context.
  cuferry_engine* none = nullptr;
  cuferry_engine_default(INT_MAX, &none);
  return true;
}

bool copy_with_cuferry(const request& call, bool may_block) try {
  std::vector<cuferry_segment> ranges;
  std::list<huge_page_advice> advice;
  for (std::size_t i = 0; i < call.count; ++i) {
    const piece part = call.piece_at(call.call, i);
    if (part.rows() == 1) {
      if (part.width >= least_huge_block && memory_of(part.dst).kind == memory_kind::pageable) {
        advice.emplace_back(pointer_to(part.dst), part.width);
      }
      ranges.push_back({pointer_to(part.dst), pointer_to(part.src), part.width});
    } else if (!copy_box(call, may_block, part)) {
      return false;
    }
  }
  return ranges.empty() || run_copy(call, may_block, [&](auto... last) {
           return cuferry_copy_batch(ranges.data(), ranges.size(), cudaMemcpyDefault, last...);
         });
} catch (const std::bad_alloc&) {
  return false;
}

}  // namespace run
