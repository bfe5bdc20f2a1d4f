#pragma once

#include <cuferry/detail/call/context.hpp>
#include <cuferry/detail/common/copy_types.hpp>
#include <cuferry/detail/engine/device_stage.hpp>
#include <cuferry/detail/routing/route.hpp>
#include <cuferry/detail/staging/chunk_sizes.hpp>

#include <cstddef>
#include <functional>
#include <optional>

CUFERRY_DETAIL_BEGIN

/// The workers' part in a staged transfer.
struct host_plan {
  chunk_sizes sizes;
  /// How many bytes into the ring the first chunk starts. It shifts the cuts between chunks, so
  /// that they fall on round addresses of the caller's buffer.
  std::size_t lead;
  /// Fills or drains `slot` with the `bytes` from `offset` on the wire, and leaves the cache lines
  /// where `lines` says. Several threads run it at once, possibly after the call has returned, so
  /// it must not refer to the shape.
  std::function<void(caching lines, std::size_t offset, std::byte* slot, std::size_t bytes)> stage;
};

/// What a shape's kernel would do with device scratch.
enum class scratch_use {
  none,
  wire,  ///< DMA moves the wire between the host and scratch, and the kernel stays on the device.
  indices,  ///< It reads the host's indices from there.
};

/// What a transfer carries: a range, a list of pieces, strided or indexed rows, or a conversion.
/// Only the calling thread uses a shape; the workers get the function in its `host_plan`.
///
/// Whatever its layout at either end, a transfer travels as one run of bytes, the *wire*. The
/// pipeline cuts the wire into chunks and needs to know no more. The shape supplies the two stages
/// for any part of the wire: the *host stage* copies between host memory and a slot of staging
/// memory, and the *device stage* between the slot and the device.
class shape {
 public:
  shape(const shape&) = delete;
  shape& operator=(const shape&) = delete;
  virtual ~shape() = default;

  copy_facts facts;
  /// Whether each side that is GPU memory is one allocation on the stream's device.
  bool local;
  /// The bytes of alignment gaps that the wire has beyond `facts.bytes`.
  std::size_t padding = 0;
  /// The source, if it is one pageable range. The driver has read all of such a source by the time
  /// its copy call returns.
  std::optional<address_range> plain_source;
  /// A range that includes every byte of the destination that workers may write.
  address_range dst_span;
  /// Its kernel reads indices from the device's memory, and needs `device_stage::bad_index`.
  bool reads_device_indices = false;
  /// It holds values that it has read from the device, so a later call must make a new shape.
  bool is_for_one_run = false;

  scratch_use wants_scratch = scratch_use::none;

  [[nodiscard]] std::size_t wire_bytes() const { return facts.bytes + padding; }

  /// Whether a kernel on the call's stream could be the device stage.
  [[nodiscard]] virtual bool kernel_reaches(const call_context& call) const = 0;

  /// Asks for huge pages for a destination in pageable memory.
  virtual void advise_huge_pages() const = 0;

  [[nodiscard]] virtual host_plan plan_host_stage(const cpu_resources& host) const = 0;

  /// Enqueues the move of a part of the wire between the device side and `slot`. If `slot` is null,
  /// the part goes straight from the source to the destination.
  virtual void move(const device_stage& stage, std::size_t offset, std::byte* slot,
                    std::size_t bytes) const = 0;

  /// Enqueues the DMA of a part of the wire between a pinned host side and `scratch`. It is needed
  /// only by a shape that isn't staged, and wants scratch for its wire.
  virtual void move_pinned_side(const device_stage& /*dma*/, std::size_t /*offset*/,
                                std::byte* /*scratch*/, std::size_t /*bytes*/) const {}

  /// Does the whole copy with the driver and the calling thread, on a stream that has drained. The
  /// last of the driver's copies may still be running on return.
  virtual void copy_without_staging(CUstream stream) const = 0;

 protected:
  shape(const copy_facts& known, bool is_local, address_range written)
      : facts(known), local(is_local), dst_span(written) {}

  [[nodiscard]] bool is_upload() const { return facts.way() == direction::upload; }

  /// The grid for a kernel that scatters or converts, and has work for `wanted` threads.
  [[nodiscard]] launch_grid reshaping_grid(const device_stage& stage, std::size_t wanted) const {
    unsigned blocks = tuning::max_on_device_blocks;
    if (facts.crosses_link()) {
      blocks = stage.has_slots_on_device ? tuning::scratch_blocks : tuning::max_reshaping_blocks;
    }
    return grid_for(wanted, max_reshaping_threads, blocks);
  }

  /// How many bytes of narrow elements a thread of the stage's kernel should take together.
  [[nodiscard]] std::size_t max_cell_bytes(const device_stage& stage) const {
    const bool writes_across_link =
        facts.crosses_link() && !is_upload() && !stage.has_slots_on_device;
    return writes_across_link ? 0 : tuning::max_cell_bytes;
  }

  /// Asks for scratch for the wire if that would pay for a kernel whose narrowest element has
  /// `element_bytes`. Call it once `facts` is complete.
  void reshape_in_scratch_if_large(std::size_t element_bytes) {
    std::size_t least =
        facts.passes_through_cpu() ? tuning::min_staged_scratch_copy : tuning::min_scratch_copy;
    if (element_bytes < tuning::min_link_element) least = tuning::min_narrow_scratch_copy;
    if (facts.needs_kernel && facts.crosses_link() && facts.bytes >= least) {
      wants_scratch = scratch_use::wire;
    }
  }
};

CUFERRY_DETAIL_END
