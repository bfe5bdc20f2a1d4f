// The kernel route's rate, and how bulk shares the machine with compute and with other bulk.

#include <cuferry/cuferry.hpp>

#include <cuda/std/mdspan>

#include <string>
#include <vector>

#include "copies.hpp"
#include "matrix_product.hpp"
#include "support/pattern.hpp"
#include "support/streams.hpp"
#include "traffic.hpp"

namespace bench {
namespace {

using namespace support;

void add_kernel_rate(way towards, bool misaligned) {
  const std::string name = "kernel/" + name_of(towards) + "/1GiB" + (misaligned ? "/odd" : "");
  add_case(name, 7, [=](benchmark::State& state) {
    const rotating_copy copy{towards, 1_GiB, memory::pinned, misaligned};
    const contender ours = copy.blocking(cuferry::policy().via(cuferry::route::kernel));
    const auto times = race(state, {ours, copy.link()});
    copy.verify(ours);
    report_rate(state, "cuferry", copy.bytes, times[0]);
    report_rate(state, "link", copy.bytes, times[1]);
    score(state, "of_link", times[1] / times[0], at_least(misaligned ? 0.85 : 0.90, 0.95));
  });
}

void add_compute_beside(memory kind) {
  add_case("matrix_product/" + name_of(kind), 9, [=](benchmark::State& state) {
    const matrix_product product;
    const repeated_copy bulk(way::down, 250'000'000, kind);
    const auto beside = [&] {
      const load downloads([&] { bulk.ours(bulk.policy()); });
      return product.seconds_of_loop();
    };
    const auto times = race(state, {beside, [&] { return product.seconds_of_loop(); }});
    bulk.verify();
    score(state, "of_speed_alone", times[1] / times[0], at_least(0.94, 0.99));
  });
}

/// Uploads of 16 frames of 1080p follow each other, and turn pixels into planes.
void add_compute_beside_reshaping(memory kind) {
  add_case("matrix_product/reshaping/" + name_of(kind), 5, [=](benchmark::State& state) {
    constexpr int pixels = 16 * 1920 * 1080;
    const matrix_product product;
    const stream own;
    const cuda::std::mdspan interleaved(cold_host(kind, 3UL * pixels), pixels, 3);
    const cuda::std::mdspan<std::byte, cuda::std::dextents<int, 2>, cuda::std::layout_left> planar(
        device_memory(), pixels, 3);
    double upload_seconds = 0;
    const auto beside = [&] {
      load uploads([&] { cuferry::copy(interleaved, planar, own); });
      const double seconds = product.seconds_of_loop();
      upload_seconds = uploads.stop();
      return seconds;
    };
    const auto times = race(state, {beside, [&] { return product.seconds_of_loop(); }});
    report_rate(state, "cuferry", planar.size(), upload_seconds);
    score(state, "of_speed_alone", times[1] / times[0], at_least(0.88, 0.97));
  });
}

void both_ways(benchmark::State& state) {
  const repeated_copy up(way::up, 1_GiB, memory::pageable);
  const repeated_copy down(way::down, 1_GiB, memory::pageable);
  std::vector<double> balance;
  const auto ours = [&] {
    double up_seconds = 0;
    double down_seconds = 0;
    const double both = seconds_of([&] {
      auto other =
          std::async(std::launch::async, [&] { return seconds_of([&] { up.ours(up.policy()); }); });
      down_seconds = seconds_of([&] { down.ours(down.policy()); });
      up_seconds = other.get();
    });
    balance.push_back(up_seconds / down_seconds);
    return both;
  };
  const auto times = race(state, {ours, rotating_copy{way::down, 1_GiB}.link()});
  up.verify();
  down.verify();
  report_rate(state, "cuferry", 2_GiB, times[0]);
  state.counters["up_time_over_down"] = quantile(balance, 0.5);
  score(state, "of_one_way_link", 2 * times[1] / times[0], at_least(0.95, 1.5));
}

}  // namespace

void add_sharing_cases() {
  for (const way towards : {way::up, way::down}) {
    for (const bool misaligned : {false, true}) add_kernel_rate(towards, misaligned);
  }
  for (const memory kind : {memory::pinned, memory::pageable}) {
    add_compute_beside(kind);
    add_compute_beside_reshaping(kind);
  }
  add_case("both_ways/1GiB", 9, both_ways);
}

}  // namespace bench
