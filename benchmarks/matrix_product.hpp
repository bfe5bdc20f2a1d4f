#pragma once

#include <cuferry/memcpy.hpp>

#include <cublas_v2.h>
#include <cuda_bf16.h>

#include <cstddef>
#include <memory>
#include <random>
#include <stdexcept>
#include <vector>

#include "harness.hpp"
#include "support/buffers.hpp"
#include "support/streams.hpp"

namespace bench {

class matrix_product {
 public:
  matrix_product() {
    cublasHandle_t created = nullptr;
    check(cublasCreate(&created));
    blas_.reset(created);
    check(cublasSetStream(blas_.get(), own_.get()));
    std::minstd_rand random(std::random_device{}());
    std::normal_distribution<float> normal;
    std::vector<__nv_bfloat16> values(std::size_t{side} * side);
    for (auto& value : values) value = __float2bfloat16(normal(random));
    cuferry::memcpy(factor_.data(), values.data(), factor_.size());
  }

  [[nodiscard]] double seconds_of_loop() const {
    const float one = 1;
    const float zero = 0;
    return seconds_of([&] {
      for (int i = 0; i < 400; ++i) {
        check(cublasGemmEx(blas_.get(), CUBLAS_OP_T, CUBLAS_OP_N, side, side, side, &one,
                           factor_.data(), CUDA_R_16BF, side, factor_.data(), CUDA_R_16BF, side,
                           &zero, product_.data(), CUDA_R_16BF, side, CUBLAS_COMPUTE_32F,
                           CUBLAS_GEMM_DEFAULT));
      }
      support::cuda_try(cudaStreamSynchronize(own_.get()));
    });
  }

 private:
  static constexpr int side = 4096;

  static void check(cublasStatus_t status) {
    if (status != CUBLAS_STATUS_SUCCESS) throw std::runtime_error(cublasGetStatusString(status));
  }

  support::stream own_;
  support::buffer factor_{support::memory::device, sizeof(__nv_bfloat16) * side * side};
  support::buffer product_{support::memory::device, factor_.size()};
  std::unique_ptr<cublasContext, cublasStatus_t (*)(cublasHandle_t)> blas_{nullptr, cublasDestroy};
};

}  // namespace bench
