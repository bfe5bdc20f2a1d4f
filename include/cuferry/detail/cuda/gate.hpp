#pragma once

#include <cuferry/detail/cuda/driver.hpp>

#include <array>
#include <cstdint>

CUFERRY_DETAIL_BEGIN

/// A stream's writes to and waits on host flags between two copies. As one batch they take a single
/// entry of the stream's queue, and less time than apart.
class gate {
 public:
  /// Sets `flag` once the stream's earlier work, and all it wrote, is visible.
  void write(CUdeviceptr flag, std::uint32_t value) {
    auto& op = ops_.at(count_++).writeValue;
    op.operation = CU_STREAM_MEM_OP_WRITE_VALUE_32;
    op.address = flag;
    op.value = value;
  }

  /// Holds the stream until `flag` has reached `value`, in wrapping order.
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
