#pragma once

#include <cuferry/detail/cuda/driver_copy.hpp>
#include <cuferry/detail/shapes/plain_stage.hpp>
#include <cuferry/detail/shapes/shape.hpp>
#include <cuferry/detail/shapes/validate.hpp>

#include <cstddef>

CUFERRY_DETAIL_BEGIN

/// One contiguous range.
class contiguous_shape final : public shape {
 public:
  contiguous_shape(const call_context& call, const memory_info& dst, const memory_info& src)
      : shape(call.facts_of(kind_beside(src.kind, dst.kind), kind_beside(dst.kind, src.kind),
                            dst.bytes),
              call.is_local(dst) && call.is_local(src), dst.range()),
        dst_(dst),
        src_(src),
        copy_(as_bytes({const_cast<void*>(dst.data), src.data, dst.bytes})) {
    if (src.kind == memory_kind::pageable && src.whole()) plain_source = src.range();
  }

  [[nodiscard]] bool kernel_reaches(const call_context& call) const override {
    return call.kernel_reaches(dst_, src_);
  }

  void advise_huge_pages() const override { detail::advise_huge_pages(copy_.dst, copy_.bytes); }

  [[nodiscard]] host_plan plan_host_stage(const cpu_resources& host) const override {
    return plan_plain_stage(facts.way(), is_upload() ? copy_.src : copy_.dst, copy_.bytes,
                            dma_lead(device_side()), 1, host);
  }

  void move(const device_stage& stage, std::size_t offset, std::byte* slot,
            std::size_t bytes) const override {
    if (slot != nullptr) {
      stage(device_side() + offset, slot, bytes);
    } else {
      stage({copy_.dst + offset, copy_.src + offset, bytes});
    }
  }

  void copy_without_staging(CUstream stream) const override {
    enqueue_driver_copy(copy_, dst_, src_, stream);
  }

 private:
  [[nodiscard]] const std::byte* device_side() const { return is_upload() ? copy_.dst : copy_.src; }

  memory_info dst_;
  memory_info src_;
  byte_copy copy_;
};

CUFERRY_DETAIL_END
