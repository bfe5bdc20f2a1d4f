// Rows and views, against cudaMemcpy2D, packing by hand and a contiguous copy.

#include <cuferry/copy.hpp>
#include <cuferry/memcpy.hpp>
#include <cuferry/memcpy_2d.hpp>

#include <cuda/std/mdspan>

#include <cstring>
#include <string>
#include <vector>

#include "copies.hpp"
#include "support/pattern.hpp"

namespace bench {
namespace {

using namespace support;

/// Rows over a new part of the host's memory each time.
struct rows {
  way towards;
  memory host_kind;
  std::size_t width;
  std::size_t height;
  std::size_t host_pitch;
  std::size_t device_pitch;

  [[nodiscard]] std::size_t bytes() const { return width * height; }
  [[nodiscard]] std::byte* new_host() const { return cold_host(host_kind, host_pitch * height); }

  template <class Call>
  void run(std::byte* host, const Call& call) const {
    if (towards == way::up) {
      call(device_memory(), device_pitch, host, host_pitch, width, height);
    } else {
      call(host, host_pitch, device_memory(), device_pitch, width, height);
    }
  }

  template <class Call>
  [[nodiscard]] contender timed(const Call& call) const {
    return [*this, call] {
      std::byte* const host = new_host();
      return seconds_of([&] { run(host, call); });
    };
  }

  static constexpr auto by_cuferry = [](auto... arguments) { cuferry::memcpy_2d(arguments...); };

  [[nodiscard]] contender ours() const { return timed(by_cuferry); }

  [[nodiscard]] contender raw() const {
    return timed([](auto... arguments) {
      cuda_try(cudaMemcpy2D(arguments..., cudaMemcpyDefault));
      cuda_try(cudaStreamSynchronize(nullptr));
    });
  }

  /// One thread packs or unpacks the rows, and cuferry copies them as one range.
  [[nodiscard]] contender packed_by_hand() const {
    return [*this] {
      std::byte* const host = new_host();
      std::byte* const packed = cold_host(memory::pageable, bytes());
      return seconds_of([&] {
        if (towards == way::down) cuferry::memcpy(packed, device_memory(), bytes());
        for (std::size_t row = 0; row < height; ++row) {
          std::byte* const padded = host + row * host_pitch;
          std::byte* const dense = packed + row * width;
          std::memcpy(towards == way::up ? dense : padded, towards == way::up ? padded : dense,
                      width);
        }
        if (towards == way::up) cuferry::memcpy(device_memory(), packed, bytes());
      });
    };
  }

  void verify() const {
    static std::uint64_t key = 1000;
    std::byte* const host = new_host();
    fill_pattern(host, host_pitch * height, ++key);
    run(host, by_cuferry);
    const auto device = contents(device_memory(), (height - 1) * device_pitch + width);
    for (std::size_t row = 0; row < height; ++row) {
      check_bytes(std::memcmp(host + row * host_pitch, &device[row * device_pitch], width) == 0);
    }
  }
};

void add_against_raw(const std::string& name, const rows& copy, int rounds, const target& goal) {
  const std::string whole =
      "strided/" + name + "/" + name_of(copy.host_kind) + "/" + name_of(copy.towards);
  add_case(whole, rounds, [=](benchmark::State& state) {
    const bool narrow = copy.width <= 64 && copy.host_pitch != copy.width;
    std::vector<contender> contenders{copy.ours(), copy.raw()};
    if (narrow) contenders.push_back(copy.packed_by_hand());
    const auto times = race(state, contenders);
    copy.verify();
    report_rate(state, "cuferry", copy.bytes(), times[0]);
    report_rate(state, "raw", copy.bytes(), times[1]);
    score(state, "times_raw", times[1] / times[0], goal);
    if (narrow) score(state, "of_packings_time", times[0] / times[2], at_most(3));
  });
}

void add_rows(way towards) {
  for (const auto& [width, goal] :
       {std::pair<std::size_t, target>{8, at_least(5, 10)}, {64, at_least(2, 4)}}) {
    const std::string name = "rows/" + size_name(width);
    rows copy{towards, memory::pageable, width, 32_MiB / width, 4 * width, 4 * width};
    add_against_raw(name + "/both_pitched", copy, 5, goal);
    copy.device_pitch = width;
    add_against_raw(name + "/host_pitched", copy, 5, goal);
  }
  // Where cuferry makes the same call as raw does, noise decides.
  const target never_slower = at_least(0.95);
  for (const memory kind : {memory::pageable, memory::pinned}) {
    for (const std::size_t width : {1U, 3U, 8U, 64U, 4096U}) {
      for (const std::size_t pitch : {4 * width, 2 * width + 1}) {
        const std::size_t height = width < 4096 ? 1U << 20 : 1U << 13;
        add_against_raw("any/" + size_name(width) + "/pitch_" + std::to_string(pitch),
                        {towards, kind, width, height, pitch, pitch},
                        kind == memory::pinned && width >= 64 ? 21 : 3, never_slower);
      }
    }
    // The faces of a 258^3 grid of doubles on the device. The z faces are contiguous.
    constexpr std::size_t edge = 258;
    constexpr std::size_t line = edge * sizeof(double);
    add_against_raw("face/x", {towards, kind, sizeof(double), edge * edge, sizeof(double), line},
                    31, never_slower);
    add_against_raw("face/y", {towards, kind, line, edge, line, edge * line}, 151, at_least(0.9));
  }
}

void add_slice(way towards) {
  add_case("strided/slice/" + name_of(towards), 5, [=](benchmark::State& state) {
    const rows slice{towards, memory::pageable, 512_MiB, 2, 512_MiB + sizeof(float), 512_MiB};
    const auto times = race(state, {slice.ours(), rotating_copy{towards, 1_GiB}.blocking()});
    slice.verify();
    report_rate(state, "cuferry", slice.bytes(), times[0]);
    score(state, "of_contiguous", times[1] / times[0], at_least(0.85, 1));
  });
}

void add_transpose(way towards) {
  add_case("strided/transpose/" + name_of(towards), 5, [=](benchmark::State& state) {
    namespace md = cuda::std;
    constexpr std::size_t edge = 8192;
    constexpr std::size_t bytes = edge * edge * sizeof(float);
    using extents = md::extents<std::size_t, edge, edge>;
    const md::mdspan<float, extents, md::layout_left> device(
        reinterpret_cast<float*>(device_memory()));
    float* host = nullptr;
    const contender ours = [&] {
      host = reinterpret_cast<float*>(cold_host(memory::pageable, bytes));
      const md::mdspan<float, extents> rows_first(host);
      return seconds_of([&] {
        towards == way::up ? cuferry::copy(rows_first, device) : cuferry::copy(device, rows_first);
      });
    };
    const auto times = race(state, {ours, rotating_copy{towards, bytes}.link()});
    ours();
    const auto columns_first = contents(device_memory(), bytes);
    for (std::size_t i = 0; i < edge * edge; i += 101) {
      const std::byte* const there = &columns_first[(i % edge * edge + i / edge) * sizeof(float)];
      check_bytes(std::memcmp(static_cast<void*>(host + i), there, sizeof(float)) == 0);
    }
    report_rate(state, "cuferry", bytes, times[0]);
    state.counters["of_link"] = times[1] / times[0];
  });
}

void add_held_call() {
  add_case("strided/call_behind_held_stream", 11, [](benchmark::State& state) {
    constexpr std::size_t pitch = 8193 * sizeof(std::int64_t);
    constexpr std::size_t width = 4096 * sizeof(std::int64_t);
    const stream own;
    const auto times =
        race(state, {[&] {
               const std::byte* const host = cold_host(memory::pinned, 3 * pitch);
               std::byte* const device = device_memory();
               cuferry::transfer upload;
               const hold held(own.get(), 100ms);
               return seconds_of([&] {
                 upload = cuferry::memcpy_2d_async(device, width, host, pitch, width, 3, own);
               });
             }});
    score(state, "call_ms", times[0] * 1e3, at_most(1));
  });
}

}  // namespace

void add_strided_cases() {
  for (const way towards : {way::up, way::down}) {
    add_rows(towards);
    add_slice(towards);
    add_transpose(towards);
  }
  add_held_call();
}

}  // namespace bench
