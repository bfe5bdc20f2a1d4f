#pragma once

#include <cuferry/detail/cpu/line_copy.hpp>
#include <cuferry/detail/cpu/row_copy.hpp>
#include <cuferry/detail/cuda/driver_copy.hpp>
#include <cuferry/detail/shapes/indexed_request.hpp>
#include <cuferry/detail/shapes/piece_list.hpp>
#include <cuferry/detail/shapes/plain_stage.hpp>
#include <cuferry/detail/shapes/shape.hpp>
#include <cuferry/detail/shapes/strides.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>
#include <vector>

CUFERRY_DETAIL_BEGIN

/// Rows that indices pick, on one side or on both. The wire holds them end to end, in the order of
/// the indices. So in a staged copy the workers follow only the host side's indices, and the device
/// stage only the device side's.
class indexed_shape final : public shape {
 public:
  /// Indices on the device stay there if only a kernel needs them. Otherwise this waits for the
  /// stream, and fetches them.
  indexed_shape(const call_context& call, const indexed_request& request)
      : shape(call.facts_of(side_kind(request.dst.memory), side_kind(request.src.memory),
                            request.count * request.width),
              call.is_local(request.dst.memory) && call.is_local(request.src.memory),
              request.dst.memory.range()),
        call_name_(call.options.name),
        copy_(request),
        reachable_(facts.has(memory_kind::device) &&
                   call.kernel_reaches(request.dst.memory, request.src.memory)) {
    facts.driver_calls = copy_.count;
    const bool is_staged = facts.crosses_link() && facts.passes_through_cpu();
    // In a staged copy, the workers follow the host side's indices.
    const bool has_device_indices = is_staged
                                        ? device_side().device_indices.has_value()
                                        : copy_.dst.device_indices || copy_.src.device_indices;
    const bool is_scattered = !suits_dma(copy_.count, facts.bytes, false);
    const bool dma_takes_slots =
        is_staged && !device_side().is_indexed() && suits_dma(packed_to_device());
    const bool wants_kernel = has_device_indices || (is_scattered && !dma_takes_slots);
    if (wants_kernel) facts.kernel_saving = dma_overhead(copy_.count, 0);
    facts.needs_kernel = wants_kernel && reachable_ && call.may_launch(facts);
    // Without a kernel, the workers pack the rows of pinned memory too.
    facts.needs_host = !facts.needs_kernel && is_scattered && facts.crosses_link() && local &&
                       !call.capturing && !device_side().is_indexed();
    place_indices(call, is_staged);
    const std::size_t listed_bytes = copy_.count * copy_.listed_sides() * sizeof(std::uint32_t);
    if (facts.needs_kernel && !is_staged && listed_bytes > tuning::max_indices_in_arguments &&
        (facts.blocking || listed_bytes <= tuning::max_buffered_upload)) {
      wants_scratch = scratch_use::indices;
    }
  }

  [[nodiscard]] bool kernel_reaches(const call_context&) const override { return reachable_; }

  void advise_huge_pages() const override {
    if (copy_.dst.is_indexed()) return;  // Most of a table may stay untouched.
    detail::advise_huge_pages(pointer_to(dst_span.start), dst_span.end - dst_span.start);
  }

  [[nodiscard]] host_plan plan_host_stage(const cpu_resources& resources) const override {
    const std::size_t lead =
        is_packed(device_side()) ? dma_lead(pointer_to(device_side().table.base)) : 0;
    if (is_packed(host_side())) {
      return plan_plain_stage(facts.way(), pointer_to(host_side().table.base), facts.bytes, lead,
                              link_line, resources);
    }
    const chunk_sizes sizes =
        with_effort(choose_chunk_sizes(facts.way(), facts.bytes, false, resources),
                    facts.bytes + copy_.count * tuning::piece_cost, resources);
    const host_rows rows{host_side(), copy_.count, copy_.width};
    return {sizes, lead,
            [rows, upload = is_upload()](caching lines, auto offset, std::byte* slot, auto bytes) {
              upload ? rows.gather(lines, offset, slot, bytes)
                     : rows.scatter(lines, offset, slot, bytes);
            }};
  }

  void move(const device_stage& stage, std::size_t offset, std::byte* slot,
            std::size_t bytes) const override {
    if (slot != nullptr && is_packed(device_side())) {
      stage(pointer_to(device_side().table.base + offset), slot, bytes);
    } else if (stage.kernels != nullptr) {
      move_by_kernel(stage, offset, slot, bytes);
    } else if (slot == nullptr) {
      for_each_run(copy_, offset, bytes, stage);
    } else if (!device_side().is_indexed()) {
      for_each_block(packed_to_device(), wire_at(host_side_of(facts.way()), slot, offset), offset,
                     bytes, [&](const row_copy& block) { stage.copy_rows(block); });
    } else {
      indexed_request staged = copy_;
      (is_upload() ? staged.src : staged.dst).table = packed_at(slot, offset);
      for_each_run(staged, offset, bytes, stage);
    }
  }

  void copy_without_staging(CUstream stream) const override {
    indexed_request copy = copy_;
    for (indexed_side* side : {&copy.dst, &copy.src}) {
      if (side->device_indices) fetch_indices(*side, stream);
    }
    for_each_run(copy, 0, facts.bytes, [&](const byte_copy& run) {
      if (facts.has(memory_kind::device)) {
        enqueue_driver_copy(run, stream);
      } else {
        std::memcpy(run.dst, run.src, run.bytes);
      }
    });
  }

 private:
  /// The workers' side of a staged copy.
  struct host_rows {
    /// Calls `visit(data, at, size)` for each row's part in the `bytes` from `offset` on the wire.
    /// It prefetches later rows, since the hardware can't foresee the indices.
    template <bool Writes, class Visit>
    void for_each_part(std::size_t offset, std::size_t bytes, const Visit& visit) const {
      const std::size_t ahead = std::clamp<std::size_t>(tuning::indexed_prefetch / width, 1, 16);
      const std::size_t start = std::min(width, tuning::indexed_prefetch);
      std::size_t column = offset % width;
      for (std::size_t position = offset / width, at = 0; at < bytes; ++position, column = 0) {
        const std::byte* const later = side.row_at(std::min(position + ahead, count - 1));
        // Whole lines of a wide row are written without being read.
        const std::size_t wanted = Writes && width >= min_line_copy ? 1 : start;
        for (std::size_t i = 0; i < wanted; i += cache_line) __builtin_prefetch(later + i, Writes);
        __builtin_prefetch(later + width - 1, Writes);
        const std::size_t size = std::min(width - column, bytes - at);
        visit(side.row_at(position) + column, at, size);
        at += size;
      }
    }

    void gather(caching lines, std::size_t offset, std::byte* slot, std::size_t bytes) const {
      // Rows rarely end on a line, so they are joined in a buffer before they go to the slot.
      produce_lines(lines, slot, bytes, [&](std::size_t from, std::byte* buffer, std::size_t part) {
        for_each_part<false>(offset + from, part, [&](const std::byte* row, auto at, auto size) {
          std::memcpy(buffer + at, row, size);
        });
      });
    }

    void scatter(caching lines, std::size_t offset, const std::byte* slot,
                 std::size_t bytes) const {
      for_each_part<true>(offset, bytes, [&](std::byte* row, auto at, auto size) {
        if (width >= min_line_copy) {
          copy_lines(lines, row, slot + at, size);
        } else {
          std::memcpy(row, slot + at, size);
        }
      });
    }

    indexed_side side;
    std::size_t count;
    std::size_t width;
  };

  /// Calls `take(byte_copy)` for the `bytes` from `offset` on the wire. Rows that follow each other
  /// on both sides become one run.
  template <class Take>
  static void for_each_run(const indexed_request& copy, std::size_t offset, std::size_t bytes,
                           const Take& take) {
    byte_copy run{};
    std::size_t column = offset % copy.width;
    for (std::size_t position = offset / copy.width; bytes > 0; ++position, column = 0) {
      const byte_copy part{copy.dst.row_at(position) + column, copy.src.row_at(position) + column,
                           std::min(copy.width - column, bytes)};
      bytes -= part.bytes;
      if (continues(run, part)) {
        run.bytes += part.bytes;
        continue;
      }
      if (run.bytes != 0) take(run);
      run = part;
    }
    take(run);
  }

  void place_indices(const call_context& call, bool is_staged) {
    for (indexed_side* side : {&copy_.dst, &copy_.src}) {
      if (!side->device_indices) continue;
      if (call.capturing) {
        throw error(cudaErrorStreamCaptureUnsupported, cuda_category(),
                    text("cuferry::%s: a graph can't hold indices that are on the device, since a"
                         " replay could not report a bad one",
                         call_name_.c_str()));
      }
      const bool is_for_workers = is_staged && side == &host_side();
      if (facts.needs_kernel && !is_for_workers && !copy_.is_within_table() &&
          call.kernel_reaches(*side->device_indices, access_right::read)) {
        reads_device_indices = true;
        continue;
      }
      wait_for_earlier_work(call.options.stream, call.engine->events);
      fetch_indices(*side, call.options.stream);
      is_for_one_run = true;
    }
    if (is_for_one_run && copy_.is_within_table()) validate_rows_apart(call_name_.c_str(), copy_);
  }

  /// Brings a side's indices to the host, on a stream that has drained, and checks them.
  void fetch_indices(indexed_side& side, CUstream stream) const {
    const memory_info& from = *side.device_indices;  // NOLINT(bugprone-unchecked-optional-access)
    std::vector<std::uint64_t> fetched(round_up(from.bytes, 8) / 8);
    drain_on_failure(stream, [&] {
      enqueue_driver_copy(as_bytes({fetched.data(), from.data, from.bytes}), stream);
    });
    synchronize(stream);
    side.list(call_name_.c_str(), fetched.data(), copy_.count);
  }

  void move_by_kernel(const device_stage& stage, std::size_t offset, std::byte* slot,
                      std::size_t bytes) const {
    kernel_indexed launch{
        copy_.dst.table, copy_.src.table, copy_.width, offset, 0, stage.bad_index, {}};
    table_side& host = is_upload() ? launch.src : launch.dst;
    if (slot != nullptr) {
      host = packed_at(device_alias(slot), offset);
    } else if (facts.crosses_link()) {
      host.base = address_of(device_alias(pointer_to(host.base)));
    }
    const bool uploads = stage.scratch != nullptr && wants_scratch == scratch_use::indices;
    const std::size_t lists = launch.listed_sides();
    const std::size_t room = uploads ? tuning::max_buffered_upload / sizeof(std::uint32_t)
                                     : stage.kernels->max_listed_indices;
    const std::size_t most = lists > 0 ? room / lists : copy_.count;
    for (const std::size_t end = offset + bytes; launch.offset < end;
         launch.offset += launch.bytes) {
      const std::size_t last = std::min(launch.first_position() + most, copy_.count);
      launch.bytes = std::min(end, last * copy_.width) - launch.offset;
      launch.grid = reshaping_grid(stage, launch.bytes / launch.unit());
      const kernel_indexed ready = uploads ? with_indices_uploaded(stage, launch) : launch;
      stage.launch(stage.kernels->indexed, ready,
                   1 + ready.positions() * ready.listed_sides() / tuning::kernel_indices_per_entry);
    }
  }

  /// Has the driver upload a launch's listed indices to the stage's scratch. It has read them by
  /// the time that this returns.
  static kernel_indexed with_indices_uploaded(const device_stage& stage, kernel_indexed launch) {
    const std::size_t skipped = launch.first_position() * sizeof(std::uint32_t);
    const std::size_t bytes = launch.positions() * sizeof(std::uint32_t);
    std::byte* place = stage.scratch;
    for (table_side* side : {&launch.dst, &launch.src}) {
      if (side->kind != index_kind::listed) continue;
      stage.make_room();
      enqueue_copy({place, static_cast<const std::byte*>(side->indices) + skipped, bytes},
                   stage.stream);
      side->indices = pointer_to(address_of(place) - skipped);
      side->kind = index_kind::uint32;
      place += bytes;
    }
    return launch;
  }

  [[nodiscard]] const indexed_side& host_side() const {
    return is_upload() ? copy_.src : copy_.dst;
  }
  [[nodiscard]] const indexed_side& device_side() const {
    return is_upload() ? copy_.dst : copy_.src;
  }

  [[nodiscard]] bool is_packed(const indexed_side& side) const {
    return !side.is_indexed() && (side.table.pitch == copy_.width || copy_.count == 1);
  }

  /// The wire as a table, given that its part from `offset` on is at `slot`.
  [[nodiscard]] table_side packed_at(const std::byte* slot, std::size_t offset) const {
    return {address_of(slot) - offset, copy_.width, copy_.count};
  }

  /// The layout of the copy between the wire and a device side that has no indices.
  [[nodiscard]] strides packed_to_device() const {
    dimension rows{copy_.count, copy_.width, copy_.width};
    rows.*(is_upload() ? dst_side : src_side) = device_side().table.pitch;
    strides layout{copy_.width, {rows}};
    layout.start(device_side_of(facts.way())) = device_side().table.base;
    return merged(layout);
  }

  std::string call_name_;
  indexed_request copy_;
  bool reachable_;
};

CUFERRY_DETAIL_END
