#pragma once

// The host stage that copies bytes as they are.

#include <cuferry/detail/cpu/line_copy.hpp>
#include <cuferry/detail/os/pages.hpp>
#include <cuferry/detail/shapes/shape.hpp>
#include <cuferry/detail/staging/chunk_sizes.hpp>

#include <algorithm>
#include <cstddef>

CUFERRY_DETAIL_BEGIN

/// Whether a download should fault in its destination as it goes.
inline bool needs_populating(std::byte* dst, std::size_t bytes, const cpu_resources& resources) {
  return !resources.repeats && bytes >= tuning::populate_step && looks_untouched(dst, bytes);
}

/// Cuts a range into steps, and calls `write(offset, size)` for each. If the range is `untouched`,
/// each step is faulted in just before it is written, while its zeroed pages are still in cache.
template <class Write>
void write_in_steps(bool untouched, std::byte* dst, std::size_t bytes, const Write& write) {
  for (std::size_t at = 0; at < bytes; at += tuning::populate_step) {
    const std::size_t step = std::min(tuning::populate_step, bytes - at);
    if (untouched) populate(dst + at, step);
    write(at, step);
  }
}

inline void drain_lines(caching lines, bool untouched, const byte_copy& part) {
  write_in_steps(untouched, part.dst, part.bytes, [&](std::size_t at, std::size_t step) {
    copy_lines(lines, part.dst + at, part.src + at, step);
  });
}

/// Plans the host stage for a host side that is the `bytes` contiguous bytes at `host`. The plan's
/// lead is `lead`, except in a download into untouched pages. There the lead aligns the slices with
/// the destination, so that threads don't contend over page faults. Either lead is rounded down to
/// a multiple of `grain`.
inline host_plan plan_plain_stage(direction way, const std::byte* host, std::size_t bytes,
                                  std::size_t lead, std::size_t grain,
                                  const cpu_resources& resources) {
  if (way == direction::upload) {
    return {choose_chunk_sizes(way, bytes, false, resources), round_down(lead, grain),
            [=](caching lines, std::size_t offset, std::byte* slot, std::size_t size) {
              copy_lines(lines, slot, host + offset, size);
            }};
  }
  auto* const dst = const_cast<std::byte*>(host);
  const bool untouched = needs_populating(dst, bytes, resources);
  chunk_sizes sizes = choose_chunk_sizes(way, bytes, untouched, resources);
  if (untouched && bytes >= tuning::min_file_fault_bytes && is_file_page(dst)) {
    sizes.threads = std::min(sizes.threads, tuning::max_file_fault_threads);
  }
  return {sizes, round_down(untouched ? address_of(dst) % sizes.min_chunk : lead, grain),
          [=](caching lines, std::size_t offset, std::byte* slot, std::size_t size) {
            drain_lines(lines, untouched, {dst + offset, slot, size});
          }};
}

/// The lead that gives a slot the same alignment as the contiguous memory at `device`. DMA is
/// fastest between such addresses.
inline std::size_t dma_lead(const std::byte* device) {
  return address_of(device) % tuning::dma_alignment;
}

CUFERRY_DETAIL_END
