#include <cuda/std/span>

#include <cstdint>

#include "testing.hpp"

namespace {

template <class Action>
void check_rejected(const Action& action, const std::string& cause) {
  const cuferry::error thrown = error_from(action);
  CHECK(thrown.code() == std::errc::invalid_argument);
  CHECK_THAT(thrown.what(), ContainsSubstring(cause));
}

}  // namespace

TEST_CASE("bad pointers and sizes are rejected before any byte moves") {
  const auto call = GENERATE(form::blocking, form::async);
  const buffer device = device_pattern(1, 1_MiB);
  auto host = pattern(2, 1_MiB);
  const auto copy = [&](void* dst, const void* src, std::size_t bytes) {
    return [=] { copy_as(call, dst, src, bytes); };
  };
  check_rejected(copy(nullptr, host.data(), 8), "the destination is null");
  check_rejected(copy(device.data(), nullptr, 8), "the source is null");
  check_rejected(copy(device.data() + 7, device.data(), 8), "overlap");
  check_rejected(copy(host.data(), host.data() + 7, 8), "overlap");
  check_rejected(copy(host.data(), host.data(), 1), "overlap");
  check_rejected(copy(device.data(), host.data(), SIZE_MAX), "wrap the address space");
  check_rejected(copy(host.data(), device.data(), SIZE_MAX / 2 + 1), "wrap the address space");
  CHECK(holds_pattern(contents(device), 1));
  CHECK(holds_pattern(host, 2));
}

TEST_CASE("ranges that only touch don't overlap") {
  const buffer device = device_pattern(1, 16);
  cuferry::memcpy(device.data() + 8, device.data(), 8);
  CHECK(holds_pattern(contents(device.data() + 8, 8), 1));
}

TEST_CASE("zero bytes is a no-op, even with null pointers") {
  CHECK_NOTHROW(cuferry::memcpy(nullptr, nullptr, 0));
  CHECK(cuferry::memcpy_async(nullptr, nullptr, 0, {}).ready());
}

TEST_CASE("ranges of different sizes are rejected, with both sizes") {
  const std::vector<std::byte> host(1000);
  const buffer device = device_pattern(1, 999);
  check_rejected([&] { cuferry::copy(host, device); },
                 "cuferry::copy: the source has 1000 elements, but the destination holds 999");
  check_rejected([&] { cuferry::copy_async(host, device, {}).wait(); }, "cuferry::copy_async: ");
  CHECK(holds_pattern(contents(device), 1));
}

TEST_CASE("an element count whose bytes overflow is rejected") {
  const buffer device(memory::device, 8);
  const cuda::std::span<double> huge(reinterpret_cast<double*>(device.data()), SIZE_MAX / 8 + 2);
  check_rejected([&] { static_cast<void>(cuferry::to_host(huge)); }, "wrap the address space");
  check_rejected([&] { const cuferry::host_array<double> array(huge.size()); }, "address space");
}

TEST_CASE("to_host rejects host memory") {
  const buffer host(GENERATE(memory::pageable, memory::pinned), 64);
  check_rejected([&] { static_cast<void>(cuferry::to_host(host)); }, "in host memory already");
}

TEST_CASE("a copy that overruns its device allocation fails, and writes nothing") {
  const auto call = GENERATE(form::blocking, form::async);
  const buffer device = device_pattern(1, 4_MiB);
  const buffer neighbour = device_pattern(2, 4_MiB);
  const buffer host(GENERATE(memory::pageable, memory::pinned), 8_MiB);
  fill_pattern(host, 3);
  // The second range could be cut where the allocation ends.
  const std::size_t inside = GENERATE(4_MiB, 128_KiB);
  std::byte* const start = device.data() + device.size() - inside;
  CHECK(error_from([&] { copy_as(call, start, host.data(), 2 * inside); }).code() ==
        cuda_code(cudaErrorInvalidValue));
  CHECK(error_from([&] { copy_as(call, host.data(), start, 2 * inside); }).code() ==
        cuda_code(cudaErrorInvalidValue));
  CHECK(holds_pattern(host, 3));
  CHECK(holds_pattern(contents(device), 1));
  CHECK(holds_pattern(contents(neighbour), 2));
}

TEST_CASE("settings out of range are rejected by name") {
  const auto engine_with = [](auto cuferry::config::* setting, auto value) {
    return [=] {
      cuferry::config settings;
      settings.*setting = value;
      const cuferry::engine made(settings);
    };
  };
  check_rejected(engine_with(&cuferry::config::staging_bytes, 100_KiB), "staging_bytes is 102400");
  check_rejected(engine_with(&cuferry::config::stream_staging_bytes, 0_KiB),
                 "stream_staging_bytes");
  check_rejected(engine_with(&cuferry::config::workers, -1), "workers is -1");
  CHECK(error_from(engine_with(&cuferry::config::device, 99)).code() ==
        cuda_code(cudaErrorInvalidDevice));
}

TEST_CASE("more host memory than exists is an error") {
  CHECK(error_from([] { const cuferry::pinned_buffer all(SIZE_MAX); }).code() ==
        std::errc::not_enough_memory);
}

TEST_CASE("an async copy that the driver refuses throws without waiting for its stream") {
  const buffer host(memory::pinned, 4_MiB);
  const buffer device(memory::device, 64_KiB);
  const held_stream held;
  CHECK_THROWS_AS(cuferry::memcpy_async(device.data(), host.data(), 3_MiB, held), cuferry::error);
  CHECK(held.holding());
}
