// Cases whose cost is in new memory: page faults and pinning. Allocation is inside the timer.

#include <cuferry/cuferry.hpp>

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "copies.hpp"
#include "stretches.hpp"
#include "support/pattern.hpp"

namespace bench {
namespace {

using namespace support;

constexpr std::uint64_t pattern_key = 7;

using malloced = std::unique_ptr<void, void (*)(void*)>;

template <class Download>
contender into_malloc(const buffer& device, const Download& download) {
  return [&device, download] {
    malloced host(nullptr, std::free);
    const double seconds = seconds_of([&] {
      host.reset(std::malloc(device.size()));
      download(host.get());
    });
    check_bytes(holds_pattern(host.get(), device.size(), pattern_key));
    return seconds;
  };
}

contender with_cuferry(const buffer& device, const cuferry::policy& how) {
  return into_malloc(device, [&device, how](void* host) {
    cuferry::memcpy(host, device.data(), device.size(), how);
  });
}

contender with_raw(const buffer& device) {
  return into_malloc(device, [&device](void* host) {
    cuda_try(cudaMemcpy(host, device.data(), device.size(), cudaMemcpyDeviceToHost));
  });
}

/// Returns the seconds that `to_host` took, and its checked result.
std::pair<double, cuferry::host_array<std::byte>> timed_to_host(const buffer& device) {
  cuferry::host_array<std::byte> host;
  const double seconds = seconds_of([&] { host = cuferry::to_host(device); });
  check_bytes(holds_pattern(host, pattern_key));
  return {seconds, std::move(host)};
}

/// Filling it also has a virtual machine back the host pages that the contenders will get.
buffer filled_device(std::size_t bytes) {
  buffer device(memory::device, bytes);
  const buffer host(memory::pageable, bytes);
  fill_pattern(host, pattern_key);
  cuda_try(cudaMemcpy(device.data(), host.data(), bytes, cudaMemcpyHostToDevice));
  return device;
}

void add_untouched(const std::string& name, std::size_t bytes, const target& goal,
                   contender (*make_contender)(const buffer&)) {
  const bool huge = bytes > 2_GiB;
  add_case("untouched/" + name, huge ? 1 : 5, [=](benchmark::State& state) {
    std::size_t device_free = 0;
    std::size_t device_total = 0;
    cuda_try(cudaMemGetInfo(&device_free, &device_total));
    if (std::min(device_free, available_bytes()) < bytes + 1_GiB) {
      state.SkipWithError("skipped: not enough memory");
      return;
    }
    const buffer device = filled_device(bytes);
    const rotating_copy gibibyte{way::down, 1_GiB};
    const auto times =
        race(state, {make_contender(device), with_raw(device), gibibyte.link()}, !huge);
    report_rate(state, "cuferry", bytes, times[0]);
    report_rate(state, "raw", bytes, times[1]);
    report_rate(state, "link", gibibyte.bytes, times[2]);
    state.counters["of_link"] = state.counters["cuferry_GBps"] / state.counters["link_GBps"];
    score(state, "times_raw", times[1] / times[0], goal);
  });
}

/// The device memory that the `to_host` cases share.
const buffer& to_host_source() {
  return kept_for("to_host/", [] { return std::make_unique<buffer>(filled_device(1_GiB)); });
}

/// Every result stays alive, so that the next call has no freed pages to reuse. A call that found
/// some from an earlier case doesn't grow the process, and doesn't count.
void first_to_host(benchmark::State& state) {
  const buffer& device = to_host_source();
  std::vector<cuferry::host_array<std::byte>> results;
  const auto ours = [&] {
    for (int attempt = 0; attempt < 16; ++attempt) {
      const std::size_t before = resident_bytes();
      auto [seconds, host] = timed_to_host(device);
      results.push_back(std::move(host));
      if (resident_bytes() > before + device.size() / 10 * 9) return seconds;
    }
    throw std::runtime_error("to_host never took new memory");
  };
  const auto times =
      alternate(state, {repeating(ours), repeating(with_raw(device))}, {1.5, 0, false});
  score_against_raw(state, times, at_least(20, 30));
}

/// Each result is freed before the next call. Raw downloads into memory that it has used before.
void repeated_to_host(benchmark::State& state) {
  const buffer& device = to_host_source();
  const rotating_copy copy{way::down, device.size()};
  const auto times = alternate(state,
                               {repeating([&] { return timed_to_host(device).first; }),
                                repeating(copy.raw()), repeating(copy.link())},
                               {0.8, 0});
  score_against_link(state, times, at_least(0.85, 0.97));
}

void pinned_buffer_case(benchmark::State& state) {
  constexpr std::size_t bytes = 2_GiB;
  double most_memory = 0;
  const auto ours = [&] {
    const auto before = static_cast<double>(resident_bytes());
    cuferry::pinned_buffer pinned;
    const double seconds = seconds_of([&] { pinned = cuferry::pinned_buffer(bytes); });
    most_memory = std::max(most_memory, static_cast<double>(resident_bytes()) - before);
    return seconds;
  };
  const auto raw = [] {
    void* pinned = nullptr;
    const double seconds = seconds_of([&] { cuda_try(cudaMallocHost(&pinned, bytes)); });
    cuda_try(cudaFreeHost(pinned));
    return seconds;
  };
  const auto times = race(state, {ours, raw}, false);
  state.counters["cuferry_ms"] = times[0] * 1e3;
  state.counters["raw_ms"] = times[1] * 1e3;
  score(state, "times_raw", times[1] / times[0], at_least(4, 10));
  score(state, "memory_over_size", most_memory / bytes, at_most(1.02));
}

}  // namespace

void add_fresh_memory_cases() {
  const auto plain = [](const buffer& device) { return with_cuferry(device, {}); };
  const auto advised = [](const buffer& device) {
    return with_cuferry(device, cuferry::policy().huge_pages());
  };
  add_untouched("malloc/1GiB", 1_GiB, at_least(12, 16), plain);
  add_untouched("malloc/22GiB", std::size_t{38402} * 38402 * 16, at_least(12, 16), plain);
  add_untouched("huge_pages/1GiB", 1_GiB, at_least(12), advised);
  add_case("to_host/first/1GiB", 1, first_to_host);
  add_case("to_host/repeated/1GiB", 1, repeated_to_host);
  add_case("pinned_buffer/2GiB", 3, pinned_buffer_case);
}

}  // namespace bench
