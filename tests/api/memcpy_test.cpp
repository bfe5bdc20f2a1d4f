#include <cuferry/detail/cuda/pointer.hpp>

#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <memory>
#include <utility>

#include "testing.hpp"

TEST_CASE("pageable memory of any size gets to the device and back") {
  const auto call = GENERATE(form::blocking, form::async);
  const std::size_t bytes = GENERATE(as<std::size_t>{}, 1, 4095, 64_KiB, 256_KiB + 1, 512_KiB - 1,
                                     1_MiB, 4_MiB + 3, 16_MiB, 70_MiB + 5);
  CAPTURE(call, bytes);
  CHECK(round_trips(call, bytes));
}

TEST_CASE("every pair of memory kinds can be copied between") {
  const auto kinds = {memory::pageable, memory::pinned, memory::registered, memory::device,
                      memory::managed};
  const auto call = GENERATE(form::blocking, form::async);
  const std::size_t bytes = GENERATE(as<std::size_t>{}, 100, 1_MiB + 100);
  const stream own;
  for (const memory from : kinds) {
    const buffer src(from, bytes);
    put_pattern(src.data(), bytes, 1);
    for (const memory to : kinds) {
      CAPTURE(call, bytes, from, to);
      const guarded_buffer dst(to, bytes, 3);
      copy_as(call, dst.data(), src.data(), bytes, own);
      CHECK(dst.holds(1));
    }
  }
}

TEST_CASE("any alignment works, and nothing past the end is touched") {
  const auto call = GENERATE(form::blocking, form::async);
  const auto how = cuferry::policy().with(test_engine());
  const std::size_t length =
      GENERATE(as<std::size_t>{}, 0, 1, 15, 16, 17, 4095, 256_KiB - 1, 1_MiB + 1);
  const buffer host(memory::pageable, 4_MiB);
  std::byte* const no_access = host.data() + 2_MiB;
  REQUIRE(::mprotect(no_access, 2_MiB, PROT_NONE) == 0);

  // Long copies try each offset once, and short ones every pair.
  const std::size_t host_offsets = length > 4_KiB ? 1 : 16;
  for (std::size_t device_offset = 0; device_offset < 16; ++device_offset) {
    const guarded_buffer device(memory::device, length, device_offset);
    for (std::size_t i = 0; i < host_offsets; ++i) {
      const std::size_t gap = (i + device_offset * 5) % 16;
      const std::uint64_t key = device_offset * 16 + i;
      CAPTURE(call, length, device_offset, gap);
      std::byte* const data = no_access - gap - length;
      fill_pattern(data, length, key);
      copy_as(call, device.data(), data, length, how);
      REQUIRE(device.holds(key));

      fill_pattern(data - 64, 64, 999);
      fill_pattern(data, length, 999);
      fill_pattern(data + length, gap, 999);
      copy_as(call, data, device.data(), length, how);
      REQUIRE(holds_pattern(data, length, key));
      REQUIRE(holds_pattern(data - 64, 64, 999));
      REQUIRE(holds_pattern(data + length, gap, 999));
    }
  }
}

TEST_CASE("a download fills untouched memory, and the same memory again once it is warm") {
  const bool huge_pages = GENERATE(false, true);
  const std::size_t bytes = GENERATE(as<std::size_t>{}, 1_MiB + 1, 75_MiB + 7);
  const auto plain = cuferry::policy().with(test_engine());
  const guarded_buffer host(memory::pageable, bytes, 16);
  for (const std::uint64_t key : {1U, 2U}) {
    CAPTURE(huge_pages, bytes, key);
    cuferry::copy(device_pattern(key, bytes), host, huge_pages ? plain.huge_pages() : plain);
    CHECK(host.holds(key));
  }
}

TEST_CASE("read-only mappings can be uploaded, and are not left registered") {
  const int sharing = GENERATE(MAP_SHARED, MAP_PRIVATE);
  const auto call = GENERATE(form::blocking, form::async);
  const std::size_t bytes = 20_MiB;
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::tmpfile(), std::fclose);
  REQUIRE(std::fwrite(pattern(22, bytes).data(), 1, bytes, file.get()) == bytes);
  REQUIRE(std::fflush(file.get()) == 0);
  void* const mapped = ::mmap(nullptr, bytes, PROT_READ, sharing, ::fileno(file.get()), 0);
  REQUIRE(mapped != MAP_FAILED);

  const guarded_buffer device(memory::device, bytes);
  copy_as(call, device.data(), mapped, bytes);
  CHECK(device.holds(22));
  CHECK(cuferry::detail::inspect(mapped, 1).kind == cuferry::detail::memory_kind::pageable);
  ::munmap(mapped, bytes);
}

TEST_CASE("a constant array can be uploaded") {
  static constexpr std::array<unsigned char, 1_MiB> constant{1, 2, 3, 4};
  const buffer device = device_pattern(1, constant.size());
  copy_as(GENERATE(form::blocking, form::async), device.data(), constant.data(), constant.size());
  CHECK(std::memcmp(contents(device).data(), constant.data(), constant.size()) == 0);
}

TEST_CASE("a range that is only partly registered is copied whole") {
  using thirds = std::vector<std::size_t>;
  const auto registered = GENERATE(thirds{0}, thirds{1}, thirds{2}, thirds{0, 2}, thirds{0, 1, 2});
  const std::size_t third = GENERATE(as<std::size_t>{}, 64_KiB, 1_MiB);
  const auto call = GENERATE(form::blocking, form::async);
  CAPTURE(registered, third, call);
  const buffer host(memory::pageable, 3 * third);
  fill_pattern(host, 1);
  for (const auto i : registered) cuda_try(cudaHostRegister(host.data() + i * third, third, 0));

  const guarded_buffer device(memory::device, host.size());
  copy_as(call, device.data(), host.data(), host.size());
  CHECK(device.holds(1));
  copy_as(call, host.data(), device_pattern(2, host.size()).data(), host.size());
  CHECK(holds_pattern(host, 2));
  for (const auto i : registered) cuda_try(cudaHostUnregister(host.data() + i * third));
}

TEST_CASE("a plain memcpy of cuferry's types still means the C function") {
  cuferry::statistics from;
  from.workers = 7;
  cuferry::statistics to;
  memcpy(&to, &from, sizeof to);
  CHECK(to.workers == 7);
}
