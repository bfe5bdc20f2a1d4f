#include <cuferry/detail/kernels/copy_logic.hpp>
#include <cuferry/detail/routing/lag_history.hpp>
#include <cuferry/detail/routing/route.hpp>

#include <catch2/catch_test_macros.hpp>

#include <array>

using namespace cuferry::detail;
using namespace std::chrono_literals;
using cuferry::route;

namespace {

using kind = memory_kind;

copy_method path_of(kind dst, kind src, std::size_t bytes, bool blocking,
                    bool driver_suffices = false) {
  return choose_method({dst, src, bytes, blocking}, route::dma, false,
                       [&] { return !driver_suffices; });
}

copy_facts download(std::size_t bytes, priority urgency) {
  return {kind::pinned, kind::device, bytes, true, route::automatic, urgency};
}

/// Whether the words are aligned, and read and write nothing outside the copy.
bool is_sound(const kernel_copy& copy, direction way) {
  const std::size_t end = copy.head + 16 * copy.words;
  if (copy.words == 0) return copy.head <= copy.bytes && copy.bytes < 200;
  const std::uintptr_t from = address_of(copy.src) + copy.head - copy.shift;
  const std::uintptr_t to = address_of(copy.dst) + copy.head;
  return from % 16 == 0 && to % 16 == 0 && (way == direction::upload ? from : to) % 128 == 0 &&
         copy.head >= copy.shift && end + (16 - copy.shift) % 16 <= copy.bytes;
}

}  // namespace

TEST_CASE("only copies between pageable and device memory are staged") {
  CHECK(path_of(kind::device, kind::pageable, 1, false) == copy_method::staged);
  CHECK(path_of(kind::pageable, kind::device, mib, true) == copy_method::staged);
  CHECK(path_of(kind::device, kind::pageable, kib, true) == copy_method::driver);
  CHECK(path_of(kind::device, kind::pageable, mib, true, true) == copy_method::driver);
  CHECK(path_of(kind::pinned, kind::pageable, mib, false) == copy_method::driver);
  CHECK(path_of(kind::device, kind::pinned, mib, false) == copy_method::direct);
}

TEST_CASE("an engine's own bulk sends an urgent copy to the kernel, unless kernels lag") {
  engine_facts engine;
  engine.has_kernels = true;
  engine.favourite = route::dma;
  CHECK(choose_route(download(800, priority::urgent), engine).via == route::dma);
  engine.own_bulk_ahead = true;
  CHECK(choose_route(download(800, priority::urgent), engine).via == route::kernel);
  engine.kernel_lags = true;
  CHECK(choose_route(download(800, priority::urgent), engine).via == route::dma);
}

TEST_CASE("only an urgent copy takes a kernel to pass bulk") {
  engine_facts engine;
  engine.has_kernels = engine.kernel_is_fast = engine.own_bulk_ahead = true;
  CHECK(choose_route(download(800, priority::urgent), engine).via == route::kernel);
  CHECK(choose_route(download(800, priority::normal), engine).via == route::dma);
  CHECK(choose_route(download(800, priority::background), engine).via == route::dma);
}

TEST_CASE("a turn is the same time on a slower link") {
  CHECK(yield_bytes(download(999 * mib, priority::normal), route::dma, 55e9) == 32 * mib);
  CHECK(yield_bytes(download(999 * mib, priority::normal), route::dma, 13e9) == 8 * mib);
  CHECK(yield_bytes(download(999 * mib, priority::background), route::dma, 13e9) == 1 * mib);
}

TEST_CASE("the favourite route gives way only to one that has lately lagged less") {
  lag_history lags;
  auto now = lag_history::clock::now();
  lags.note(route::kernel, 20us, now);
  CHECK(lags.favourite() == route::kernel);
  lags.note(route::kernel, 3ms, now);
  CHECK(lags.favourite() == route::dma);
  lags.note(route::dma, 1ms, now);
  CHECK(lags.favourite() == route::dma);
  CHECK(lags.kernel_lags(now));

  now += 2s;
  CHECK_FALSE(lags.kernel_lags(now));
  lags.note(route::dma, 1ms, now);
  CHECK(lags.favourite() == route::kernel);
}

TEST_CASE("a kernel's words lie on the host's lines, and inside both buffers") {
  alignas(128) static std::array<std::byte, 4096> memory;
  for (const auto way : {direction::upload, direction::download}) {
    for (const std::size_t bytes : {1U, 16U, 143U, 160U, 175U, 1000U}) {
      bool sound = true;
      for (std::size_t pair = 0; pair < std::size_t{128} * 128; ++pair) {
        const byte_copy copy{&memory.at(pair % 128), &memory.at(2048 + pair / 128), bytes};
        sound = sound && is_sound(lay_out_kernel_copy(copy, way, 4), way);
      }
      CAPTURE(way, bytes);
      CHECK(sound);
    }
  }
}
