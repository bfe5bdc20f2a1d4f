#include <cuferry/cuferry.cuh>

#include <thrust/host_vector.h>
#include <thrust/mr/allocator.h>
#include <thrust/universal_vector.h>

#include <array>
#include <numeric>
#include <type_traits>

#include "testing.hpp"

namespace {

template <class Host>
std::vector<float> as_vector(const Host& host) {
  return {host.begin(), host.end()};
}

std::vector<float> counting(std::size_t count) {
  std::vector<float> values(count);
  std::iota(values.begin(), values.end(), 1.0F);
  return values;
}

}  // namespace

TEST_CASE("copy, copy_async and to_host take Thrust's vectors") {
  const auto values = counting(1'000'000);
  thrust::device_vector<float> device(values.size());
  thrust::universal_vector<float> managed(values.size());
  thrust::host_vector<float> host(values.size());
  cuferry::copy(values, device);
  cuferry::copy_async(std::as_const(device), host, {}).wait();
  cuferry::copy(host, managed);
  CHECK((as_vector(host) == values));
  CHECK((as_vector(cuferry::to_host(device)) == values));
  CHECK((as_vector(cuferry::to_host(managed)) == values));

  std::array<float, 3> few{};
  CHECK_THROWS_WITH(cuferry::copy(device, few), ContainsSubstring("the destination holds 3"));
}

TEST_CASE("convert takes Thrust's vectors") {
  const thrust::host_vector<short> host(1000, -7);
  thrust::device_vector<float> device(host.size());
  cuferry::convert(host, device);
  CHECK(device[999] == -7.0F);
}

TEST_CASE("to_device gives a plain device_vector, which Thrust can read and grow") {
  const auto values = counting(GENERATE(0U, 1U, 3'000'001U));
  const stream own;
  auto device = cuferry::to_device(values, own);
  static_assert(std::is_same_v<decltype(device), thrust::device_vector<float>>);
  CHECK((as_vector(thrust::host_vector<float>(device)) == values));
  device.push_back(-1);
  CHECK(device.size() == values.size() + 1);
  CHECK(device.back() == -1.0F);
}

TEST_CASE("to_device puts no work on the default stream, as filling the vector would") {
  const auto values = counting(1'000'000);
  const stream own;
  hold held(cudaStreamLegacy);
  const auto device = cuferry::to_device(values, own);
  CHECK(held.holding());
  held.release();
  CHECK(device[999'999] == 1e6F);
}

TEST_CASE("to_device without room is an error that leaves the last error alone") {
  const char byte = 0;
  const auto failure = error_from(
      [&] { static_cast<void>(cuferry::to_device(cuda::std::span(&byte, std::size_t{1} << 44))); });
  CHECK(failure.code() == cuda_code(cudaErrorMemoryAllocation));
  CHECK(cudaGetLastError() == cudaSuccess);
}

TEST_CASE("a Thrust vector takes a thrust_pinned_resource") {
  using allocator = thrust::mr::allocator<float, cuferry::thrust_pinned_resource>;
  const cuferry::pinned_pool pool(8_MiB);
  cuferry::thrust_pinned_resource resource(pool);
  {
    thrust::host_vector<float, allocator> host(1000, &resource);
    const auto device = cuferry::to_device(counting(host.size()));
    CHECK_FALSE(cuferry::copy_async(device, host, {}).report().staged);
    CHECK(host[999] == 1000.0F);
  }
  CHECK(pool.allocated() == 0);
}
