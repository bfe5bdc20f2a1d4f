// Thrust's vectors and the pinned pool. Allocation is inside the timer, and so is the pool's free.

#include <cuferry/cuferry.cuh>

#include <thrust/host_vector.h>

#include <optional>
#include <string>
#include <vector>

#include "copies.hpp"
#include "support/pattern.hpp"

namespace bench {
namespace {

using namespace support;

constexpr std::size_t vector_bytes = 1_GiB;

std::vector<std::uint32_t> filled_vector() {
  std::vector<std::uint32_t> host(vector_bytes / sizeof(std::uint32_t));
  fill_pattern(host.data(), vector_bytes, 1);
  return host;
}

/// Times what `make` returns, but not its check and its end.
template <class Make>
contender making(const Make& make) {
  return [make] {
    std::optional<decltype(make())> made;
    const double seconds = seconds_of([&] {
      made.emplace(make());
      cuda_try(cudaStreamSynchronize(nullptr));
    });
    const auto* const data = thrust::raw_pointer_cast(made->data());
    const bool on_device = !std::is_pointer_v<decltype(made->data())>;
    check_bytes(on_device ? holds_pattern(contents(data, 64_MiB), 1)
                          : holds_pattern(data, vector_bytes, 1));
    return seconds;
  };
}

double race_thrust(benchmark::State& state, const contender& ours, const contender& theirs) {
  const auto times = race(state, {ours, theirs});
  report_rate(state, "cuferry", vector_bytes, times[0]);
  report_rate(state, "thrust", vector_bytes, times[1]);
  return times[1] / times[0];
}

void vector_to_host(benchmark::State& state) {
  const thrust::device_vector<std::uint32_t> device(filled_vector());
  const double gain =
      race_thrust(state, making([&] { return cuferry::to_host(device); }),
                  making([&] { return thrust::host_vector<std::uint32_t>(device); }));
  score(state, "times_thrust", gain, at_least(12, 25));
}

void vector_to_device(benchmark::State& state) {
  const auto host = filled_vector();
  state.counters["times_thrust"] =
      race_thrust(state, making([&] { return cuferry::to_device(host); }),
                  making([&] { return thrust::device_vector<std::uint32_t>(host); }));
}

void warm_pool(benchmark::State& state, std::size_t bytes) {
  constexpr int pairs = 100;
  const cuferry::pinned_pool pool(1_GiB);
  const stream own;
  const auto mean_of = [](const auto& pair) -> contender {
    return [pair] {
      return seconds_of([&] {
               for (int i = 0; i < pairs; ++i) pair();
             }) /
             pairs;
    };
  };
  const auto raw = [&] {
    return seconds_of([&] {
      void* data = nullptr;
      cuda_try(cudaMallocHost(&data, bytes));
      cuda_try(cudaFreeHost(data));
    });
  };
  const auto times = race(
      state, {mean_of([&] { pool.deallocate(pool.allocate(bytes)); }),
              mean_of([&] { pool.deallocate_async(pool.allocate_async(bytes, own), own); }), raw});
  state.counters["cuferry_us"] = times[0] * 1e6;
  state.counters["on_stream_us"] = times[1] * 1e6;
  state.counters["raw_us"] = times[2] * 1e6;
  score(state, "times_raw", times[2] / times[0], at_least(100));
  score(state, "on_stream_times_raw", times[2] / times[1], at_least(100));
}

}  // namespace

void add_container_cases() {
  add_case("thrust/to_host/1GiB", 5, vector_to_host);
  add_case("thrust/to_device/1GiB", 5, vector_to_device);
  for (const std::size_t bytes : {4_KiB, 1_MiB, 64_MiB}) {
    add_case("pinned_pool/" + size_name(bytes), 25, [=](auto& state) { warm_pool(state, bytes); });
  }
}

}  // namespace bench
