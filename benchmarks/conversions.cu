// Conversions of pageable memory, against the link and a plain copy.

#include <cuferry/cuferry.cuh>

#include <cuda/std/span>

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>

#include "copies.hpp"
#include "support/numbers.hpp"
#include "support/pattern.hpp"

namespace bench {
namespace {

using namespace support;

/// The rival moves the wider type on the link, or else makes a plain copy of the narrower one.
enum class rival { link_of_wider, copy_of_narrower };

template <class Host, class Device>
void add(const std::string& types, way towards, std::size_t count, rival against,
         std::optional<target> goal = std::nullopt) {
  add_case("convert/" + types + "/" + name_of(towards), 7, [=](benchmark::State& state) {
    const cuda::std::span<Device> device(reinterpret_cast<Device*>(device_memory()), count);
    std::byte* host_bytes = nullptr;
    const contender ours = [&] {
      host_bytes = cold_host(memory::pageable, count * sizeof(Host));
      const cuda::std::span<Host> host(reinterpret_cast<Host*>(host_bytes), count);
      return seconds_of([&] {
        towards == way::up ? cuferry::convert(host, device) : cuferry::convert(device, host);
      });
    };
    const std::size_t narrow = count * std::min(sizeof(Host), sizeof(Device));
    const std::size_t wide = count * std::max(sizeof(Host), sizeof(Device));
    const bool on_link = against == rival::link_of_wider;
    const auto times = race(state, {ours, on_link ? rotating_copy{towards, wide}.link()
                                                  : rotating_copy{towards, narrow}.blocking()});

    ours();
    const auto on_device = contents(device_memory(), count * sizeof(Device));
    for (std::size_t at = 0; at < count; at += 251) {
      const std::byte* const here = host_bytes + at * sizeof(Host);
      const std::byte* const there = &on_device[at * sizeof(Device)];
      check_bytes((towards == way::up
                       ? first_misconverted(type_of<Device>, there, type_of<Host>, here, 1)
                       : first_misconverted(type_of<Host>, here, type_of<Device>, there, 1)) < 0);
    }
    report_rate(state, "wire", narrow, times[0]);
    const std::string figure = on_link ? "times_link" : "of_plain_copy";
    state.counters[figure] = times[1] / times[0];
    if (goal) score(state, figure, times[1] / times[0], goal);
  });
}

}  // namespace

void add_conversion_cases() {
  constexpr std::size_t floats = 1_GiB / sizeof(float);
  for (const way towards : {way::up, way::down}) {
    add<__nv_bfloat16, float>("host_bf16/device_float", towards, floats, rival::link_of_wider,
                              at_least(1.6, 1.95));
    add<std::uint8_t, float>("host_uint8/device_float", towards, 100'000'000,
                             rival::copy_of_narrower, at_least(0.85, 1));
    add<float, __nv_bfloat16>("host_float/device_bf16", towards, floats, rival::link_of_wider);
    add<double, float>("host_double/device_float", towards, floats / 2, rival::link_of_wider);
  }
}

}  // namespace bench
