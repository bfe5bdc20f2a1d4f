// Rows by index and kept plans, against the kernels and loops that a program would have instead.

#include <cuferry/cuferry.cuh>

#include <cuda/std/mdspan>
#include <cuda/std/span>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <numeric>
#include <random>
#include <string>
#include <vector>

#include "copies.hpp"
#include "packing.hpp"
#include "support/pattern.hpp"

namespace bench {
namespace {

using namespace support;
using cuda::std::mdspan;
using cuda::std::span;
using index_list = std::vector<std::int64_t>;

constexpr std::size_t table_bytes = 512_MiB;

index_list distinct_indices(std::size_t count, std::size_t limit) {
  static std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  index_list all(limit);
  std::iota(all.begin(), all.end(), 0);
  std::shuffle(all.begin(), all.end(), random);
  all.resize(count);
  return all;
}

/// Times a copy between a host side and a device side.
template <class Host, class Device>
double time_copy(way towards, const Host& host, const Device& device, const stream& on) {
  return seconds_of([&] {
    towards == way::up ? cuferry::copy(host, device, on) : cuferry::copy(device, host, on);
  });
}

/// Runs `copy` on new data, and checks that each of `count` rows is the same on both sides.
template <class HostAt, class DeviceAt>
void verify_rows(way towards, const contender& copy, span<std::byte> host, std::size_t device_bytes,
                 std::size_t count, std::size_t width, HostAt host_at, DeviceAt device_at) {
  fill_pattern(host, 1);
  put_pattern(device_memory(), device_bytes, 2);
  copy();
  const auto device = contents(device_memory(), device_bytes);
  for (std::size_t i = 0; i < count; ++i) {
    check_bytes(std::memcmp(&host[host_at(i)], &device[device_at(i)], width) == 0);
  }
  check_bytes(towards == way::up ? holds_pattern(host, 1) : holds_pattern(device, 2));
}

/// A thread for each 16 bytes.
__global__ void naive_rows(bool up, uint4* table, uint4* packed, const std::int64_t* indices,
                           std::size_t words, std::size_t total) {
  const std::size_t at = blockIdx.x * std::size_t{blockDim.x} + threadIdx.x;
  if (at >= total) return;
  uint4& in_table = table[static_cast<std::size_t>(indices[at / words]) * words + at % words];
  (up ? packed[at] : in_table) = up ? in_table : packed[at];
}

/// Where the indices start on the host, the naive kernel must upload them too.
void look_up(benchmark::State& state, way towards, memory kind, std::size_t width,
             bool indices_on_device) {
  constexpr std::size_t count = 200'000;
  const std::size_t bytes = count * width;
  const index_list indices = distinct_indices(count, table_bytes / width);
  const buffer far_indices(memory::device, count * sizeof(std::int64_t));
  auto* const far = reinterpret_cast<std::int64_t*>(far_indices.data());
  cuferry::copy(indices, span(far, count));
  const stream own;
  const auto next_table = [&] { return cold_host(kind, table_bytes); };
  std::byte* table = nullptr;
  const auto copy_table = [&] {
    const span picked(indices_on_device ? far : indices.data(), count);
    return time_copy(towards, cuferry::rows(mdspan(table, table_bytes / width, width), picked),
                     span(device_memory(), bytes), own);
  };
  const contender ours = [&] {
    table = next_table();
    return copy_table();
  };
  const contender by_kernel = [&] {
    auto* const words = reinterpret_cast<uint4*>(next_table());
    return seconds_of([&] {
      if (!indices_on_device) {
        cuda_try(
            cudaMemcpyAsync(far, indices.data(), far_indices.size(), cudaMemcpyDefault, own.get()));
      }
      naive_rows<<<static_cast<unsigned>(bytes / 16 / 256 + 1), 256, 0, own.get()>>>(
          towards == way::up, words, reinterpret_cast<uint4*>(device_memory()), far, width / 16,
          bytes / 16);
      cuda_try(cudaStreamSynchronize(own.get()));
    });
  };
  const contender by_packing = [&] {
    std::byte* const rows = next_table();
    std::byte* const packed = cold_host(memory::pinned, bytes);
    return seconds_of([&] {
      if (towards == way::down) raw_copy(packed, device_memory(), bytes, towards);
      pack_rows(towards, rows, packed, width, indices);
      if (towards == way::up) raw_copy(device_memory(), packed, bytes, towards);
    });
  };
  // OpenMP's threads spin for a while after their loop.
  const auto times = kind == memory::pinned
                         ? race(state, {ours, by_kernel})
                         : race(state, {after_pause(ours, 10ms), after_pause(by_packing, 10ms)});
  verify_rows(
      towards, copy_table, {table, table_bytes}, bytes, count, width,
      [&](std::size_t i) { return static_cast<std::size_t>(indices[i]) * width; },
      [&](std::size_t i) { return i * width; });
  report_rate(state, "cuferry", bytes, times[0]);
  report_rate(state, "rival", bytes, times[1]);
  score(state, "times_rival", times[1] / times[0],
        kind == memory::pinned ? at_least(0.9, 1.3) : at_least(2, 4));
}

/// Blocks that lie in a random order on each side of pageable memory, by `rows` or by a kept plan.
void shuffled_blocks(benchmark::State& state, way towards, std::size_t count, std::size_t width,
                     bool by_plan) {
  const std::size_t slots = table_bytes / width;
  const index_list near = distinct_indices(count, slots);
  const index_list far = distinct_indices(count, slots);
  const auto host_at = [&](std::size_t i) { return static_cast<std::size_t>(near[i]) * width; };
  const auto device_at = [&](std::size_t i) { return static_cast<std::size_t>(far[i]) * width; };
  std::byte* const host = cold_host(memory::pageable, table_bytes);
  std::vector<cuferry::segment> pieces;
  for (std::size_t i = 0; by_plan && i < count; ++i) {
    std::byte* const here = host + host_at(i);
    std::byte* const there = device_memory() + device_at(i);
    pieces.push_back(towards == way::up ? cuferry::segment{there, here, width}
                                        : cuferry::segment{here, there, width});
  }
  cuferry::plan kept;
  kept.add(pieces);
  const stream own;
  const contender ours = [&] {
    if (by_plan) return seconds_of([&] { kept.run(own); });
    return time_copy(towards, cuferry::rows(mdspan(host, slots, width), near),
                     cuferry::rows(mdspan(device_memory(), slots, width), far), own);
  };
  const auto times = race(state, {ours, rotating_copy{towards, count * width}.link()});
  verify_rows(towards, ours, {host, table_bytes}, table_bytes, count, width, host_at, device_at);
  report_rate(state, "cuferry", count * width, times[0]);
  score(state, "of_link", times[1] / times[0], by_plan ? at_least(0.7, 0.9) : at_least(0.8, 0.95));
}

/// The time for each row of 16 bytes, at a million rows and at ten million.
void growth(benchmark::State& state) {
  constexpr std::size_t width = 16;
  constexpr std::size_t most = 10'000'000;
  const index_list indices = distinct_indices(most, most);
  const stream own;
  const auto of_first = [&](std::size_t count) -> contender {
    return [&, count] {
      const mdspan table(cold_host(memory::pageable, most * width), most, width);
      return time_copy(way::up, cuferry::rows(table, span(indices.data(), count)),
                       span(device_memory(), count * width), own) /
             static_cast<double>(count);
    };
  };
  const auto times = race(state, {of_first(most), of_first(most / 10)});
  state.counters["ns_each"] = times[0] * 1e9;
  score(state, "time_each_grows", times[0] / times[1], at_most(1.25, 1));
}

}  // namespace

void add_indexed_cases() {
  for (const way towards : {way::up, way::down}) {
    for (const std::size_t width : {64U, 400U, 2048U}) {
      const auto add = [&](const std::string& name, memory kind, bool indices_on_device) {
        add_case("rows/" + name + "/" + name_of(towards, width), 9,
                 [=](auto& state) { look_up(state, towards, kind, width, indices_on_device); });
      };
      add("pinned/device_indices", memory::pinned, true);
      add("pinned/host_indices", memory::pinned, false);
      add("pageable/host_indices", memory::pageable, false);
    }
    add_case("rows/blocks/" + name_of(towards), 15,
             [=](auto& state) { shuffled_blocks(state, towards, 4096, 32_KiB, false); });
    add_case("plan/8192x4KiB/" + name_of(towards), 21,
             [=](auto& state) { shuffled_blocks(state, towards, 8192, 4_KiB, true); });
  }
  add_case("rows/growth", 5, growth);
}

}  // namespace bench
