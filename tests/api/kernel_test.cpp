#include "testing.hpp"

namespace {

constexpr auto by_kernel = cuferry::route::kernel;

}  // namespace

TEST_CASE("a kernel moves pinned and staged copies of any size, when asked to") {
  const auto call = GENERATE(form::blocking, form::async);
  const memory kind = GENERATE(memory::pageable, memory::pinned, memory::registered);
  const std::size_t bytes = GENERATE(as<std::size_t>{}, 1, 800, 64_KiB + 1, 5_MiB + 3);
  CAPTURE(call, kind, bytes);
  const auto engine = test_engine(4_MiB);
  const auto how = cuferry::policy().with(engine).via(by_kernel);
  const guarded_buffer from(kind, bytes, 5);
  const guarded_buffer device(memory::device, bytes, 2);
  const guarded_buffer back(kind, bytes, 18);
  fill_pattern(from, 1);
  copy_as(call, device.data(), from.data(), bytes, how);
  copy_as(call, back.data(), device.data(), bytes, how);
  CHECK(device.holds(1));
  CHECK(back.holds(1));
  CHECK(engine.stats().kernel_copies == 2);
  CHECK(engine.stats().staged_copies == (kind == memory::pageable ? 2 : 0));
}

TEST_CASE("a kernel takes any alignment of either side") {
  const bool upload = GENERATE(true, false);
  const std::size_t length = GENERATE(as<std::size_t>{}, 1, 15, 16, 17, 161, 4095, 9000);
  // Each pair of offsets has a cell of its own, and every other byte must stay as it is.
  constexpr std::size_t cell = 9_KiB;
  const buffer src(upload ? memory::registered : memory::device, 256 * cell);
  const buffer dst(upload ? memory::device : memory::registered, src.size());
  const auto source = pattern(1, src.size());
  auto expected = pattern(2, dst.size());
  put_pattern(src.data(), src.size(), 1);
  put_pattern(dst.data(), dst.size(), 2);
  for (std::size_t pair = 0; pair < 256; ++pair) {
    const std::size_t from = pair * cell + pair % 16;
    const std::size_t to = pair * cell + pair / 16;
    std::memcpy(&expected[to], &source[from], length);
    cuferry::memcpy(dst.data() + to, src.data() + from, length, cuferry::policy().via(by_kernel));
  }
  CAPTURE(upload, length);
  CHECK((contents(dst) == expected));
}

TEST_CASE("a kernel copy keeps its place in the stream") {
  const buffer host(GENERATE(memory::pageable, memory::pinned), 2_MiB);
  const buffer device(memory::device, host.size());
  std::vector<std::byte> back(host.size());
  held_stream held;
  const auto how = cuferry::on(held).via(by_kernel);
  cuferry::copy_async(host, device, how).detach();
  cuferry::copy_async(device, back, how).detach();
  CHECK(held.holding());
  fill_pattern(host, 2);
  held.release();
  cuda_try(cudaStreamSynchronize(held.get()));
  CHECK(holds_pattern(back, 2));
}

TEST_CASE("the kernel route leaves other kinds of copy, and overruns, to the driver") {
  const auto engine = test_engine();
  const auto how = cuferry::policy().with(engine).via(by_kernel);
  const buffer device = device_pattern(1, 1_MiB);
  const buffer other(GENERATE(memory::device, memory::managed), device.size());
  cuferry::copy(device, other, how);
  CHECK(holds_pattern(contents(other), 1));

  const buffer larger(memory::pinned, 2_MiB);
  CHECK_THROWS_AS(cuferry::memcpy(device.data(), larger.data(), 2_MiB, how), cuferry::error);
  CHECK(holds_pattern(contents(device), 1));
  CHECK(engine.stats().kernel_copies == 0);
}

TEST_CASE_METHOD(without_kernels,
                 "without kernels, forcing them names the header, and the rest works") {
  const auto call = GENERATE(form::blocking, form::async);
  const auto engine = test_engine();
  const auto how = cuferry::policy().with(engine);
  engine.prepare();
  CHECK_THROWS_WITH(round_trips(call, 800, how.via(by_kernel)),
                    ContainsSubstring("<cuferry/cuferry.cuh>"));
  CHECK_THROWS_AS(round_trips(call, 800, cuferry::policy().via(by_kernel)), cuferry::error);
  CHECK(round_trips(call, 800, how.urgent()));
  CHECK(round_trips(call, 9_MiB, how.background()));
  CHECK(engine.stats().kernel_copies == 0);
}
