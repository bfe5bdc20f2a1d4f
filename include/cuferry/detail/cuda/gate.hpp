#pragma once

#include <cuferry/detail/cuda/driver.hpp>

#include <array>
#include <cstdint>

CUFERRY_DETAIL_BEGIN

/// Up to two operations that a stream does between two copies: writing a flag in pinned memory to
/// report progress, and waiting for a flag that the host writes. As one batch, they take a single
/// entry of the stream's queue, and less time than they would apart.
class gate {
 public:
  /// Sets `flag` once the stream's earlier work, and all it wrote, is visible.
  void write(CUdeviceptr flag, std::uint32_t value) {
    auto& op = ops_.at(count_++).writeValue;
    op.operation = CU_STREAM_MEM_OP_WRITE_VALUE_32;
    op.address = flag;
    op.value = value;
  }

  /// Holds the stream until `flag` has reached `value`. The comparison allows for wrap-around.
  void wait(CUdeviceptr flag, std::uint32_t value) {
    auto& op = ops_.at(count_++).waitValue;
    op.operation = CU_STREAM_MEM_OP_WAIT_VALUE_32;
    op.address = flag;
    op.value = value;
    op.flags = CU_STREAM_WAIT_VALUE_GEQ;
  }

  [[nodiscard]] bool empty() const { return count_ == 0; }

  [[nodiscard]] CUresult enqueue(CUstream stream) {
    return empty() ? CUDA_SUCCESS : driver().stream_mem_ops(stream, count_, ops_.data(), 0);
  }

 private:
  std::array<CUstreamBatchMemOpParams, 2> ops_{};
  unsigned count_ = 0;
};

CUFERRY_DETAIL_END
