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

CUFERRY_DETAIL_BEGIN

/// How pinned and device memory are moved: by kernel if there are `kernels`, else by DMA. All that
/// a transfer enqueues goes through it, so that the stream's queue never overfills.
struct device_stage {
  direction way;
  CUstream stream;
  const kernel_table* kernels;
  stream_usage* usage = nullptr;       ///< Null in a capture, and on a private stream.
  launch_stream* revocable = nullptr;  ///< If set, `stream` is this one's.

  /// Comes before enqueuing anything else that takes `entries` of the queue.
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
      part.src = device_alias(part.src);
    } else {
      part.dst = device_alias(part.dst);
    }
    launch(kernels->copy, lay_out_kernel_copy(part, way, tuning::max_kernel_blocks));
  }

  /// Enqueues the move between device memory and as many bytes of a slot.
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
      revocable->launch(arguments.grid.blocks, enqueue);
    } else {
      enqueue({});
    }
  }
};

/// Runs `enqueue`. If that throws halfway, what it did enqueue on `stream` finishes first.
template <class Enqueue>
void drain_on_failure(CUstream stream, const Enqueue& enqueue) {
  try {
    enqueue();
  } catch (const no_free_sm&) {
    throw;  // The stream holds only a revoked kernel, which does nothing and may never get an SM.
  } catch (...) {
    driver().stream_synchronize(stream);
    throw;
  }
}

static_assert(tuning::max_on_device_blocks <= launch_board::max_blocks);

CUFERRY_DETAIL_END
