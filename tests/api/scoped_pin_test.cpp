#include <sys/mman.h>

#include <utility>

#include "testing.hpp"

TEST_CASE("a scoped_pin pins a vector for its lifetime, so that copies need no staging") {
  auto host = pattern(1, 2_MiB + 3);
  const buffer device(memory::device, host.size());
  cuferry::scoped_pin first(host);
  CHECK_FALSE(cuferry::copy_async(host, device, {}).report().staged);
  CHECK(holds_pattern(contents(device), 1));

  cuferry::scoped_pin second = std::move(first);
  CHECK_FALSE(first.pinned());  // NOLINT(bugprone-use-after-move, clang-analyzer-cplusplus.Move)
  CHECK(second.pinned());
  second = {};
  CHECK_FALSE(is_pinned(host.data(), 1));
}

TEST_CASE("memory that was pinned already stays so") {
  const buffer host(GENERATE(memory::pinned, memory::registered), 1_MiB);
  cudaGetLastError();
  CHECK(cuferry::scoped_pin(host).pinned());
  CHECK(is_pinned(host.data(), host.size()));
  CHECK(cudaGetLastError() == cudaSuccess);
}

TEST_CASE("a range that is registered in part stays as it is, and is copied whole") {
  const buffer host(memory::pageable, 3_MiB);
  std::byte* const part = host.data() + GENERATE(0_MiB, 1_MiB, 2_MiB);
  cuda_try(cudaHostRegister(part, 1_MiB, 0));
  {
    const cuferry::scoped_pin pin(host);
    CHECK_FALSE(pin.pinned());
    cuferry::copy(device_pattern(1, host.size()), host);
  }
  CHECK(holds_pattern(host, 1));
  CHECK(cudaHostUnregister(part) == cudaSuccess);
}

TEST_CASE("pins of one range share it, in whatever order they end") {
  const buffer host(memory::pageable, 1_MiB);
  cuferry::scoped_pin whole(host);
  cuferry::scoped_pin part(host.data() + 100, 1000);
  whole = {};
  CHECK(is_pinned(host.data() + 100, 1000));
  part = {};
  CHECK_FALSE(is_pinned(host.data(), 1));

  CHECK(all_threads(4, [&](std::size_t) {
    bool always = true;
    for (int i = 0; i < 20; ++i) {
      const cuferry::scoped_pin pin(host);
      always = always && is_pinned(host.data(), host.size());
    }
    return always;
  }));
}

TEST_CASE("read-only memory can be pinned and uploaded, and no kernel is sent to write to it") {
  const buffer host(memory::pageable, 1_MiB);
  fill_pattern(host, 1);
  REQUIRE(::mprotect(host.data(), host.size(), PROT_READ) == 0);
  const cuferry::scoped_pin pin(host);
  CHECK(pin.pinned());
  const buffer device(memory::device, host.size());
  const auto with_kernel = cuferry::policy().via(cuferry::route::kernel);
  cuferry::copy(host, device, with_kernel);
  CHECK(holds_pattern(contents(device), 1));
  CHECK(error_from([&] { cuferry::copy(device, host, with_kernel); }).code() ==
        cuda_code(cudaErrorInvalidValue));
}

TEST_CASE("a scoped_pin of nothing is empty, and one of other memory is an error") {
  CHECK_FALSE(cuferry::scoped_pin(nullptr, 0).pinned());
  CHECK_THROWS_WITH(cuferry::scoped_pin(nullptr, 8), ContainsSubstring("no range of memory"));
  const buffer other(GENERATE(memory::device, memory::managed), 100);
  CHECK_THROWS_WITH(cuferry::scoped_pin(other), ContainsSubstring("only ordinary host memory"));
}
