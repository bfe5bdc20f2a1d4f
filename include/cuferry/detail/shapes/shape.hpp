#pragma once

#include <cuferry/detail/common/copy_types.hpp>
#include <cuferry/detail/engine/device_stage.hpp>
#include <cuferry/detail/routing/route.hpp>
#include <cuferry/detail/staging/chunk_sizes.hpp>

#include <cstddef>
#include <functional>
#include <optional>

CUFERRY_NAMESPACE_BEGIN
namespace detail {

/// The workers' part in a staged transfer.
struct host_plan {
  chunk_sizes sizes;
  std::size_t lead;  ///< As for `plan_chunks`.
  /// A `host_stage` that is told where to leave its lines. It outlives the call.
  std::function<void(caching lines, std::size_t offset, std::byte* slot, std::size_t bytes)> stage;
};

/// What a transfer carries: a range, a list of pieces, strided rows or a conversion.
///
/// Whatever its shape at either end, it travels as one run of bytes, the *wire*. The pipeline cuts
/// the wire at offsets that are round, after the lead, and needs to know no more.
///
/// Each kind defines the functions below, as `do_move` and so on. They are not virtual, because GCC
/// would then compile all kinds into every translation unit that uses one.
class shape {
 public:
  shape(const shape&) = delete;
  shape& operator=(const shape&) = delete;

  copy_facts facts;
  bool local;               ///< As `call_context::is_local` tells for both sides.
  std::size_t padding = 0;  ///< What the wire has beyond `facts.bytes`.
  /// The source, if it is one pageable range. The driver has read all of that when its call
  /// returns.
  std::optional<address_range> plain_source;
  address_range dst_span;  ///< Holds all of a destination that workers write.

  [[nodiscard]] std::size_t wire_bytes() const { return facts.bytes + padding; }

  /// Whether a kernel on the stream could be its device stage.
  [[nodiscard]] bool kernel_reaches() const { return kind_.kernel_reaches(*this); }

  /// For a destination in pageable memory.
  void advise_huge_pages() const { kind_.advise_huge_pages(*this); }

  [[nodiscard]] host_plan plan_host_stage(const cpu_resources& host) const {
    return kind_.plan_host_stage(*this, host);
  }

  /// Enqueues the move of a part of the wire between the device side and `slot`. If that is null,
  /// the part goes straight from the source to the destination.
  void move(const device_stage& stage, std::size_t offset, std::byte* slot,
            std::size_t bytes) const {
    kind_.move(*this, stage, offset, slot, bytes);
  }

  /// Does it all with the driver and the calling thread, on a stream that has drained. The last of
  /// it may still be running on return.
  void copy_without_staging(CUstream stream) const { kind_.copy_without_staging(*this, stream); }

 protected:
  template <class Kind>
  shape(const Kind*, const copy_facts& known, bool is_local, address_range written)
      : facts(known), local(is_local), dst_span(written), kind_(functions_of<Kind>) {}

  ~shape() = default;

  [[nodiscard]] bool is_upload() const { return facts.way() == direction::upload; }

  /// For a kernel that scatters or converts, and would like that many threads.
  [[nodiscard]] launch_grid reshaping_grid(std::size_t wanted) const {
    return grid_for(
        wanted, max_reshaping_threads,
        facts.crosses_link() ? tuning::max_reshaping_blocks : tuning::max_on_device_blocks);
  }

 private:
  struct functions {
    bool (*kernel_reaches)(const shape&);
    void (*advise_huge_pages)(const shape&);
    host_plan (*plan_host_stage)(const shape&, const cpu_resources&);
    void (*move)(const shape&, const device_stage&, std::size_t, std::byte*, std::size_t);
    void (*copy_without_staging)(const shape&, CUstream);
  };

  // NOLINTBEGIN(readability-static-accessed-through-instance): only some kinds' are static
  template <class Kind>
  static constexpr functions functions_of{
      [](const shape& self) { return static_cast<const Kind&>(self).do_kernel_reaches(); },
      [](const shape& self) { static_cast<const Kind&>(self).do_advise_huge_pages(); },
      [](const shape& self, const cpu_resources& host) {
        return static_cast<const Kind&>(self).do_plan_host_stage(host);
      },
      [](const shape& self, const device_stage& stage, std::size_t offset, std::byte* slot,
         std::size_t bytes) { static_cast<const Kind&>(self).do_move(stage, offset, slot, bytes); },
      [](const shape& self, CUstream stream) {
        static_cast<const Kind&>(self).do_copy_without_staging(stream);
      }};
  // NOLINTEND(readability-static-accessed-through-instance)

  const functions& kind_;
};

}  // namespace detail
CUFERRY_NAMESPACE_END
