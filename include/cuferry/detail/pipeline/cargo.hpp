#pragma once

#include <cuferry/core/copy_terms.hpp>
#include <cuferry/detail/pipeline/device_stage.hpp>
#include <cuferry/detail/plan/pace.hpp>
#include <cuferry/detail/plan/route.hpp>

#include <cstddef>
#include <functional>

CUFERRY_NAMESPACE_BEGIN
namespace detail {

/// The workers' part in a staged transfer.
struct host_plan {
  pace how;
  std::size_t lead;  ///< As for `plan_chunks`.
  /// A `host_stage` that is told where to leave its lines. It outlives the call.
  std::function<void(caching lines, std::size_t offset, std::byte* slot, std::size_t bytes)> stage;
};

/// What a transfer carries: a range, a list of pieces, strided rows or a conversion.
///
/// Whatever its shape at either end, it travels as one run of bytes, the *wire*. The pipeline cuts
/// the wire at offsets that are round, after the lead, and needs to know no more.
class cargo {
 public:
  cargo(const cargo&) = delete;
  cargo& operator=(const cargo&) = delete;

  copy_facts facts;
  bool local;  ///< As `venue::is_local` tells for both sides.

  [[nodiscard]] virtual std::size_t wire_bytes() const { return facts.bytes; }

  /// Whether a kernel on the stream could be its device stage.
  [[nodiscard]] virtual bool kernel_reaches() const = 0;

  /// How much of the stream's queue its moves take, beyond an entry each.
  [[nodiscard]] virtual std::size_t queue_entries(const device_stage&) const { return 0; }

  /// For a destination in pageable memory.
  virtual void advise_huge_pages() const = 0;

  [[nodiscard]] virtual host_plan plan_host_stage(const host_power& host) const = 0;

  /// Enqueues the move of a part of the wire between the device side and `slot`. If that is null,
  /// the part goes straight from the source to the destination.
  virtual void move(const device_stage& stage, std::size_t offset, std::byte* slot,
                    std::size_t bytes) const = 0;

  /// Does it all with the driver and the calling thread, on a stream that has drained. The last of
  /// it may still be running on return.
  virtual void copy_without_staging(CUstream stream) const = 0;

 protected:
  cargo(const copy_facts& known, bool is_local) : facts(known), local(is_local) {}
  ~cargo() = default;

  [[nodiscard]] bool is_upload() const { return facts.way() == direction::upload; }

  /// For a kernel that scatters or converts, and would like that many threads.
  [[nodiscard]] launch_shape reshaping_launch(std::size_t wanted) const {
    return shape_for(
        wanted, max_reshaping_threads,
        facts.crosses_link() ? tuning::max_reshaping_blocks : tuning::max_on_device_blocks);
  }
};

}  // namespace detail
CUFERRY_NAMESPACE_END
