// The cases run on the model, whose times mean nothing.

#include <cuferry/kernels.hpp>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <string>
#include <vector>

#include "faults/fixtures.hpp"
#include "measure.hpp"
#include "support/pattern.hpp"

namespace {

using namespace report;
using namespace support;

/// A copy of this size does nothing.
std::size_t lost_size = 0;

/// The reset gives each test a new default engine.
struct surveyed : changed_machine, faulting_device {
  surveyed() {
    cuferry::enable_kernels();
    lost_size = 0;
  }

  /// Returns the cases that didn't run.
  std::vector<std::string> run(std::size_t own_bytes, const limits& within = {8_MiB, 0, 1e6}) {
    measured = measure(own_bytes, within, [&](const auto&, std::size_t done, std::size_t total) {
      CHECK(done == started++);
      CHECK(total == 10);
    });
    CHECK(started == 10);
    std::vector<std::string> failed;
    const auto note = [&](const char* name, const outcome& result) {
      CHECK(result.ran() != result.error.has_value());
      if (!result.ran()) failed.emplace_back(name);
    };
    for (const copy_case* copy : measured.copies()) note(copy->name, *copy);
    note("small", measured.small);
    return failed;
  }

  figures measured;
  std::size_t started = 0;
};

using names = std::vector<std::string>;

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" {

decltype(cudaMallocHost) __real_cudaMallocHost;
decltype(cudaMemcpy) __real_cudaMemcpy;

cudaError_t __wrap_cudaMallocHost(void** pointer, std::size_t bytes) {
  if (bytes > model::settings().pin_limit) return cudaErrorMemoryAllocation;
  return __real_cudaMallocHost(pointer, bytes);
}

cudaError_t __wrap_cudaMemcpy(void* dst, const void* src, std::size_t bytes, cudaMemcpyKind kind) {
  return bytes == lost_size ? cudaSuccess : __real_cudaMemcpy(dst, src, bytes, kind);
}

}  // extern "C"
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

TEST_CASE_METHOD(surveyed, "every case runs on the current device, and on no other") {
  cuda_try(cudaSetDevice(1));
  CHECK(run(1'000'003).empty());
  CHECK(measured.own_down.bytes == 1'000'003);
  CHECK_FALSE((measured.wrong_bytes || measured.fallback));
  CHECK_FALSE(model::context_active(0));
  cuda_try(cudaDeviceReset());
  cuda_try(cudaSetDevice(0));
}

TEST_CASE_METHOD(surveyed, "a size beyond the buffers is measured in part") {
  CHECK(run(100_GiB).empty());
  CHECK(measured.own_bytes == 100_GiB);
  CHECK(measured.own_up.bytes <= 8_MiB);
}

TEST_CASE_METHOD(surveyed, "without a kernel image, only the kernel cases fail") {
  model::settings().kernel_image = false;
  CHECK(run(1) == names{"kernel", "kernel"});
}

TEST_CASE_METHOD(surveyed, "where pinning is capped, the pinned cases shrink") {
  model::settings().pin_limit = 5_MiB;
  CHECK(run(1).empty());
  CHECK(measured.pinned_up.bytes == 4_MiB);
  CHECK(measured.small.bulk_bytes == 4_MiB);
}

TEST_CASE_METHOD(surveyed, "where pinning is refused, the pageable cases go on") {
  model::settings().pin_limit = 0;
  CHECK(run(1) == names{"pinned", "pinned", "kernel", "kernel", "small"});
  CHECK_THAT(measured.small.error.value_or(""), Catch::Matchers::StartsWith("pinning was refused"));
}

TEST_CASE_METHOD(surveyed, "bytes that never arrive fail their case") {
  lost_size = 12'345;
  CHECK(run(lost_size) == names{"own_size", "own_size"});
  CHECK(measured.wrong_bytes);
}

TEST_CASE_METHOD(surveyed, "no case starts once the time is up") {
  CHECK(run(1, {8_MiB, 0, 0}).size() == 10);
}
