#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda/std/span>

#include <array>
#include <numeric>
#include <string_view>
#include <utility>

#include "testing.hpp"

namespace {

template <class T>
cuda::std::span<T> as_span(const buffer& memory) {
  return {reinterpret_cast<T*>(memory.data()), memory.size() / sizeof(T)};
}

}  // namespace

static_assert(cuferry::is_bitwise_copyable<__half2>::value);
static_assert(cuferry::is_bitwise_copyable<__nv_bfloat162>::value);
static_assert(cuferry::is_view<cuda::std::span<int>>::value);
static_assert(cuferry::is_view<std::string_view>::value);
static_assert(!cuferry::is_view<std::array<int, 3>>::value);
static_assert(!cuferry::is_view<std::string>::value);

TEST_CASE("copy counts in elements, and takes temporary spans") {
  std::vector<double> host(300'000);
  std::iota(host.begin(), host.end(), 0.5);
  const buffer device(memory::device, host.size() * sizeof(double));
  std::vector<double> back(host.size());
  cuferry::copy(host, as_span<double>(device));
  cuferry::copy_async(as_span<const double>(device), back, {}).wait();
  CHECK((back == host));
}

TEST_CASE("arrays are ranges, and so is a pinned buffer, of bytes") {
  const int numbers[] = {1, 2, 3};  // NOLINT(modernize-avoid-c-arrays)
  const buffer device(memory::device, sizeof numbers);
  cuferry::copy(numbers, as_span<int>(device));
  std::array<int, 3> back{};
  cuferry::copy(as_span<int>(device), back);
  CHECK(back == std::array{1, 2, 3});

  cuferry::pinned_buffer pinned(device.size());
  cuferry::copy(device, pinned);
  CHECK(std::memcmp(pinned.data(), numbers, sizeof numbers) == 0);
}

TEST_CASE("to_host returns the elements in new memory") {
  const std::size_t count = GENERATE(as<std::size_t>{}, 1, 1000, 512_KiB, 5'000'001);
  const buffer device(GENERATE(memory::device, memory::managed), count * sizeof(__half2));
  put_pattern(device.data(), device.size(), 3);
  cuferry::host_array<__half2> host = cuferry::to_host(as_span<const __half2>(device));
  CHECK(host.size() == count);
  CHECK(holds_pattern(host.data(), device.size(), 3));
}

TEST_CASE("to_host of nothing is empty") {
  CHECK(cuferry::to_host(cuda::std::span<int>()).empty());
}

TEST_CASE("a host_array is aligned for its type, and moves") {
  struct alignas(256) wide {
    int value;
  };
  const std::size_t count = GENERATE(as<std::size_t>{}, 3, 10'000);
  cuferry::host_array<wide> first(count);
  CHECK(reinterpret_cast<std::uintptr_t>(first.data()) % alignof(wide) == 0);
  first[count - 1].value = 7;
  const auto second = std::move(first);
  CHECK(first.empty());  // NOLINT(bugprone-use-after-move, clang-analyzer-cplusplus.Move)
  CHECK((second.end() - 1)->value == 7);
}
