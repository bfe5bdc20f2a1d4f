#include <cuda/std/span>

#include <array>
#include <cstring>
#include <stdexcept>
#include <thread>

#include "engine_state.hpp"
#include "testing.hpp"

TEST_CASE("chunks come in order, as whole elements, on the caller's thread") {
  using triple = std::array<std::uint8_t, 3>;
  const memory kind = GENERATE(memory::device, memory::managed, memory::pageable);
  const std::size_t count = GENERATE(1U, 2'000'001U);
  const guarded_buffer memory(kind, count * sizeof(triple), 1);
  const cuda::std::span<triple> elements(reinterpret_cast<triple*>(memory.data()), count);
  const auto how = cuferry::policy().with(test_engine(GENERATE(1_MiB, 32_MiB)));
  const auto bytes = pattern(1, memory.size());
  const auto caller = std::this_thread::get_id();

  std::size_t at = 0;
  cuferry::upload_chunks(
      [&](triple* data, std::size_t size) {
        REQUIRE(std::this_thread::get_id() == caller);
        std::memcpy(data, &bytes.at(at), size * sizeof(triple));
        at += size * sizeof(triple);
      },
      elements, how);
  CHECK(at == bytes.size());
  CHECK(memory.holds(1));

  std::vector<std::byte> back;
  cuferry::download_chunks(
      elements,
      [&](const triple* data, std::size_t size) {
        REQUIRE(std::this_thread::get_id() == caller);
        const auto* const first = reinterpret_cast<const std::byte*>(data);
        back.insert(back.end(), first, first + size * sizeof(triple));
      },
      how);
  CHECK((back == bytes));
}

TEST_CASE("an element may be larger than a slot") {
  using block = std::array<std::byte, 700'000>;
  const buffer device = device_pattern(1, 3 * sizeof(block));
  std::vector<std::byte> back;
  cuferry::download_chunks(cuda::std::span(reinterpret_cast<block*>(device.data()), 3),
                           [&](const block* data, std::size_t count) {
                             back.insert(back.end(), data->data(),
                                         data->data() + count * sizeof(block));
                           });
  CHECK(back.size() == device.size());
  CHECK(holds_pattern(back, 1));
}

TEST_CASE("chunks follow earlier work, and their callable may call CUDA on the same stream") {
  const buffer device(memory::device, 3_MiB);
  const auto host = pattern(1, device.size());
  const held_stream delayed(10ms);
  const auto how = cuferry::on(delayed).with(test_engine(2_MiB));
  cuferry::copy_async(host, device, how).detach();
  std::vector<std::byte> back;
  cuferry::download_chunks(
      device,
      [&](const std::byte* data, std::size_t bytes) {
        back.insert(back.end(), data, data + bytes);
        CHECK(round_trips(form::async, 1000, how));
        cuda_try(cudaDeviceSynchronize());
        auto mode = cudaStreamCaptureModeGlobal;
        cuda_try(cudaThreadExchangeStreamCaptureMode(&mode));
        CHECK(mode == cudaStreamCaptureModeGlobal);
      },
      how);
  CHECK((back == host));
}

TEST_CASE("what a callable throws comes out as it is, and its staging memory goes back") {
  const buffer device = device_pattern(1, 8_MiB);
  const auto engine = test_engine(4_MiB);
  const auto how = cuferry::policy().with(engine);
  int calls = 0;
  const auto third_throws = [&](const std::byte*, std::size_t) {
    if (++calls % 3 == 0) throw std::logic_error("enough");
  };
  CHECK_THROWS_AS(cuferry::download_chunks(device, third_throws, how), std::logic_error);
  CHECK_THROWS_AS(cuferry::upload_chunks(third_throws, device, how), std::logic_error);
  CHECK(calls == 6);
  CHECK(state_of(engine)->rings.pool().leased() == 0);
  CHECK(round_trips(form::async, 3_MiB, how));
}

TEST_CASE("chunks of nothing call nobody, and bad ranges are rejected first") {
  const buffer device(memory::device, 4_KiB);
  const auto never = [](const std::byte*, std::size_t) { FAIL("it was called"); };
  using bytes = cuda::std::span<std::byte>;
  cuferry::download_chunks(bytes(), never);
  CHECK_THROWS_WITH(cuferry::download_chunks(bytes(static_cast<std::byte*>(nullptr), 5), never),
                    ContainsSubstring("the source is null"));
  CHECK_THROWS_WITH(cuferry::upload_chunks(never, bytes(device.data(), 64_MiB)),
                    ContainsSubstring("its allocation ends after"));
  const stream own;
  const graph captured(own.get(), [&] {
    CHECK(error_from([&] { cuferry::download_chunks(device, never, own); }).code() ==
          cuda_code(cudaErrorStreamCaptureUnsupported));
  });
}
