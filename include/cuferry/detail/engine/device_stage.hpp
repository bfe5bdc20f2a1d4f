#pragma once

#include <cuferry/detail/common/copy_types.hpp>
#include <cuferry/detail/common/tuning.hpp>
#include <cuferry/detail/cuda/dma.hpp>
#include <cuferry/detail/engine/revocable_launches.hpp>
#include <cuferry/detail/engine/stream_usage.hpp>
#include <cuferry/detail/kernels/table.hpp>
#include <cuferry/detail/pinned/region.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>

CUFERRY_DETAIL_BEGIN

/// Enqueues a transfer's moves of pinned and device memory: by kernel if there are `kernels`, and
/// otherwise by DMA. The calling thread uses it during one call. All that a transfer enqueues is
/// counted through it, so that the stream's queue never overfills.
struct device_stage {
  direction way;
  CUstream stream;
  const kernel_table* kernels;
  stream_usage* usage = nullptr;  ///< Null in a capture and on a private stream.
  /// Set if the launches can be called off. `stream` is then the private stream of this object.
  launch_stream* revocable = nullptr;
  /// For a shape that `reads_device_indices`: the device's address of the word that takes a bad
  /// one.
  std::uint64_t* bad_index = nullptr;
  /// A slab of device scratch, if the shape has a use for one and the engine had one to spare.
  std::byte* scratch = nullptr;
  /// The slots that a shape gets with this stage are in that scratch, and not in pinned memory.
  bool has_slots_on_device = false;

  /// The address at which a kernel reaches a slot.
  [[nodiscard]] std::byte* for_kernel(std::byte* slot) const {
    return has_slots_on_device ? slot : device_alias(slot);
  }

  /// Waits until the stream's queue has room for `entries`. The methods below call it themselves;
  /// call it before enqueuing anything else, such as a gate.
  void make_room(std::size_t entries = 1) const {
    if (usage != nullptr) usage->make_room(entries, stream);
  }

  /// Enqueues a plain copy across the link.
  void operator()(byte_copy part) const {
    if (kernels == nullptr) {
      make_room();
      enqueue_copy(part, stream);
      return;
    }
    if (way == direction::upload) {
      part.src = for_kernel(const_cast<std::byte*>(part.src));
    } else {
      part.dst = for_kernel(part.dst);
    }
    launch(kernels->copy, lay_out_kernel_copy(part, way, tuning::max_kernel_blocks));
  }

  /// Enqueues a copy of `bytes` between device memory and a slot, in the stage's direction.
  void operator()(const std::byte* device, std::byte* slot, std::size_t bytes) const {
    (*this)(way == direction::upload ? byte_copy{const_cast<std::byte*>(device), slot, bytes}
                                     : byte_copy{slot, device, bytes});
  }

  /// Enqueues rows by DMA.
  void copy_rows(const row_copy& rows) const {
    const std::size_t at_once = is_one_dma(rows) ? rows.height : 1;
    for (std::size_t row = 0; row < rows.height; row += at_once) {
      const byte_copy first = rows.row(row);
      make_room();
      enqueue_copy({first.dst, rows.dst_pitch, first.src, rows.src_pitch, rows.width, at_once},
                   stream);
    }
  }

  /// Enqueues a list by the driver's batch call.
  void copy_batch(const byte_copy* list, std::size_t count) const {
    for (std::size_t at = 0; at < count; at += max_batch_call) {
      const std::size_t taken = std::min(max_batch_call, count - at);
      make_room(1 + taken / tuning::batched_copies_per_entry);
      check(enqueue_batch(list + at, taken, stream), "enqueuing a batch of copies");
    }
  }

  /// @throws no_free_sm if the stage is revocable and the kernel doesn't start.
  template <class Arguments>
  void launch(launcher<Arguments> kernel, const Arguments& arguments,
              std::size_t entries = 1) const {
    const auto enqueue = [&](launch_permit permit) {
      const cudaError_t status =
          keeping_last_error([&] { return kernel(arguments, permit, stream); });
      if (status != cudaSuccess) fail(status, "launching a copy kernel");
    };
    make_room(entries);
    if (revocable != nullptr) {
      revocable->launch(arguments.grid.blocks, scratch != nullptr, enqueue);
    } else {
      enqueue({});
    }
  }
};

/// Runs `enqueue`. If that throws halfway, this waits for `stream` before it rethrows, so that
/// nothing which was enqueued still touches the caller's memory when the caller sees the error.
template <class Enqueue>
void drain_on_failure(CUstream stream, const Enqueue& enqueue) {
  try {
    enqueue();
  } catch (const no_free_sm&) {
    // Don't wait: all that is left on the stream is a revoked kernel, which touches none of the
    // caller's memory and may never get an SM.
    throw;
  } catch (...) {
    driver().stream_synchronize(stream);
    throw;
  }
}

static_assert(tuning::max_on_device_blocks <= launch_board::max_blocks);

CUFERRY_DETAIL_END
