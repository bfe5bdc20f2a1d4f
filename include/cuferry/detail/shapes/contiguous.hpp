#pragma once

#include <cuferry/detail/cuda/driver_copy.hpp>
#include <cuferry/detail/dispatch/driver_path.hpp>
#include <cuferry/detail/dispatch/plan_runner.hpp>
#include <cuferry/detail/shapes/plain_stage.hpp>
#include <cuferry/detail/shapes/shape.hpp>
#include <cuferry/detail/shapes/validate.hpp>

#include <cstddef>
#include <memory>

CUFERRY_NAMESPACE_BEGIN
namespace detail {

/// One contiguous range.
class contiguous_shape final : public shape {
 public:
  contiguous_shape(const call_context& where, const memory_info& dst, const memory_info& src)
      : shape(where.facts_of(kind_beside(src.kind, dst.kind), kind_beside(dst.kind, src.kind),
                             dst.bytes),
              where.is_local(dst) && where.is_local(src), dst.range()),
        dst_(dst),
        src_(src),
        copy_(as_bytes({const_cast<void*>(dst.data), src.data, dst.bytes})) {
    if (src.kind == memory_kind::pageable && src.whole()) plain_source = src.range();
  }

  [[nodiscard]] bool kernel_reaches(const call_context& where) const override {
    return where.kernel_reaches(dst_, src_);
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

/// What every contiguous copy comes down to. `call` names it in errors.
CUFERRY_PER_BINARY inline std::unique_ptr<in_flight> submit(const char* call, void* dst,
                                                            const void* src, std::size_t bytes,
                                                            const call_options& options,
                                                            mode wait) {
  if (bytes == 0) return nullptr;
  const byte_copy copy = validated(call, {dst, src, bytes});
  const bool plain = bytes < tuning::min_bulk && is_plain(options, wait, bytes);
  if (plain && bytes < never_staged_bytes && try_plain_copy(copy, options.stream)) return nullptr;

  const memory_info to = inspect(dst, bytes);
  const memory_info from = inspect(src, bytes);
  if (plain && bytes >= never_staged_bytes && !options.huge_pages &&
      !may_be_staged(
          {kind_beside(from.kind, to.kind), kind_beside(to.kind, from.kind), bytes, true}) &&
      try_plain_copy(copy, options.stream)) {
    return nullptr;
  }
  call_context where(call, options, wait, devices_of(to, from), has_pageable(to, from));
  return carry<contiguous_shape>(where, to, from);
}

}  // namespace detail
CUFERRY_NAMESPACE_END
