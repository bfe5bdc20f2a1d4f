#pragma once

#include <cuferry/detail/common/macros.hpp>

#include <cuda_runtime_api.h>

#include <string>
#include <system_error>

CUFERRY_NAMESPACE_BEGIN

/// The category of error codes whose value is a `cudaError_t`.
CUFERRY_PER_PROCESS inline const std::error_category& cuda_category() {
  struct category final : std::error_category {
    [[nodiscard]] const char* name() const noexcept override { return "cuda"; }
    [[nodiscard]] std::string message(int status) const override {
      return cudaGetErrorString(static_cast<cudaError_t>(status));
    }
  };
  // Never destroyed, because static destructors can still raise errors.
  static const auto* const instance = new category;
  return *instance;
}

/// What cuferry throws. `code()` holds a `cudaError_t` in `cuda_category()`, or else an `errno`
/// value: `std::errc::invalid_argument` for bad input.
class error : public std::system_error {
 public:
  using std::system_error::system_error;
};

CUFERRY_NAMESPACE_END
