#pragma once

#include <cuferry/detail/shapes/piece_list.hpp>
#include <cuferry/detail/shapes/shape.hpp>
#include <cuferry/detail/shapes/validate.hpp>
#include <cuferry/segment.hpp>

#include <cstddef>
#include <cstring>
#include <memory>
#include <utility>
#include <vector>

CUFERRY_DETAIL_BEGIN

/// Pieces that the workers copy from host memory to host memory, in stream order. The driver could
/// copy them too, but would make the caller wait for the stream. The pieces go straight to their
/// destinations, so the slots and the device stage are unused.
class host_pieces_shape final : public shape {
 public:
  host_pieces_shape(const call_context& call, const std::vector<segment>& pieces)
      : shape(call.facts_of(memory_kind::pageable, memory_kind::pageable, 0), true, {}) {
    const side_class host{memory_kind::pageable, reach::driver};
    piece_list list({host, host});
    for (const segment& piece : pieces) list.add(as_bytes(piece));
    facts.bytes = list.bytes();
    facts.needs_workers = true;
    pieces_ = std::make_shared<piece_list>(std::move(list));
  }

  [[nodiscard]] bool kernel_reaches(const call_context&) const override { return false; }

  void advise_huge_pages() const override {}

  [[nodiscard]] host_plan plan_host_stage(const cpu_resources& resources) const override {
    return {choose_chunk_sizes(direction::upload, facts.bytes, false, resources), 0,
            [list = pieces_](caching, std::size_t offset, std::byte*, std::size_t bytes) {
              copy(*list, offset, bytes);
            }};
  }

  void move(const device_stage&, std::size_t, std::byte*, std::size_t) const override {}

  void copy_without_staging(CUstream) const override { copy(*pieces_, 0, facts.bytes); }

 private:
  static void copy(const piece_list& list, std::size_t offset, std::size_t bytes) {
    list.for_each_part(offset, bytes, [](const byte_copy& part, std::size_t, const byte_copy*) {
      std::memcpy(part.dst, part.src, part.bytes);
    });
  }

  std::shared_ptr<const piece_list> pieces_;
};

CUFERRY_DETAIL_END
