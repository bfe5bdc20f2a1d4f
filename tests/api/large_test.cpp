// Tests that need gigabytes, and so don't run under the sanitizers.

#include "testing.hpp"

namespace {

void require_memory(std::size_t bytes) {
  if (available_bytes() < bytes) SKIP("needs " << bytes / 1_GiB << " GiB of free memory");
}

}  // namespace

TEST_CASE("sizes around 2 and 4 GiB don't wrap, and stay within the staging budget") {
  require_memory(10_GiB);
  constexpr std::size_t largest = 4_GiB + 4097;
  const buffer host(memory::pageable, largest + 4_KiB);
  const buffer device(memory::device, host.size());
  const auto engine = test_engine(64_MiB, 0);
  using cuferry::route;
  auto call = form::blocking;
  for (const auto& [bytes, via] : {std::pair{2_GiB - 1, route::dma},
                                   {2_GiB + 1, route::kernel},
                                   {4_GiB, route::dma},
                                   {largest, route::dma},
                                   {largest, route::kernel}}) {
    const auto how = cuferry::policy().with(engine).via(via);
    CAPTURE(bytes);
    const std::uint64_t key = bytes % 1000 + static_cast<std::uint64_t>(via);
    fill_pattern(host.data(), bytes, key);
    put_pattern(device.data() + bytes, 4_KiB, 1);
    copy_as(call, device.data(), host.data(), bytes, how);
    CHECK(holds_pattern(contents(device.data() + bytes, 4_KiB), 1));
    // The driver's view of the last mebibyte guards against two mistakes that cancel out.
    const auto tail = contents(device.data() + bytes - 1_MiB, 1_MiB);
    CHECK(std::memcmp(tail.data(), host.data() + bytes - 1_MiB, 1_MiB) == 0);

    fill_pattern(host.data(), bytes, 0);
    fill_pattern(host.data() + bytes, 4_KiB, 2);
    copy_as(call, host.data(), device.data(), bytes, how);
    CHECK(holds_pattern(host.data(), bytes, key));
    CHECK(holds_pattern(host.data() + bytes, 4_KiB, 2));
    call = call == form::blocking ? form::async : form::blocking;
  }
  CHECK(engine.stats().pinned_bytes <= 64_MiB);
  CHECK(engine.stats().fallbacks == 0);
}

TEST_CASE("a pinned_buffer over 4 GiB is copied whole, by either route") {
  require_memory(10_GiB);
  cuferry::pinned_buffer host(4_GiB + 4097);
  const buffer device(memory::device, host.size());
  const auto forced = cuferry::policy().via(cuferry::route::kernel);
  fill_pattern(host, 1);
  cuferry::copy(host, device, cuferry::policy().background());
  fill_pattern(host, 0);
  cuferry::copy_async(device, host, forced).wait();
  CHECK(holds_pattern(host, 1));

  fill_pattern(host, 2);
  cuferry::copy(host, device, forced);
  fill_pattern(host, 0);
  cuferry::copy_async(device, host, {}).wait();
  CHECK(holds_pattern(host, 2));
}

TEST_CASE("a pinned_buffer takes little more than its size") {
  require_memory(2_GiB);
  const cuferry::pinned_buffer starts_the_context(1);
  const std::size_t before = resident_bytes();
  const cuferry::pinned_buffer pinned(1_GiB + 4_KiB);
  const std::size_t growth = resident_bytes() - before;
  CHECK(growth >= 1_GiB);
  CHECK(growth <= pinned.size() / 100 * 102);
}

TEST_CASE("four gibibytes are enqueued behind a held stream without waiting, in one ring") {
  require_memory(3_GiB);
  const buffer host(memory::pageable, 1_GiB);
  const buffer device(memory::device, host.size());
  fill_pattern(host, 1);
  const cuferry::engine engine;
  held_stream held;
  const auto how = cuferry::on(held).with(engine);
  for (int i = 0; i < 2; ++i) {
    cuferry::copy_async(host, device, how).detach();
    cuferry::copy_async(device, host, how).detach();
  }
  CHECK(held.holding());
  held.release();
  cuda_try(cudaStreamSynchronize(held.get()));
  CHECK(holds_pattern(host, 1));
  CHECK(engine.stats().pinned_bytes < 65_MiB);
}

TEST_CASE("a batch's offsets and a piece's size don't wrap at 4 GiB") {
  require_memory(10_GiB);
  const buffer host(memory::pageable, 4_GiB + 70_MiB);
  const buffer device(memory::device, host.size());
  // One way as a huge piece and a rest, and back as 70,000 in reverse order.
  constexpr std::size_t huge = 4_GiB + 4097;
  fill_pattern(host, 1);
  cuferry::memcpy_batch({{device.data() + huge, host.data() + huge, host.size() - huge},
                         {device.data(), host.data(), huge}});
  fill_pattern(host, 2);
  const std::size_t step = host.size() / 70'000;
  std::vector<cuferry::segment> pieces;
  for (std::size_t end = host.size(); end > 0; end -= pieces.back().bytes) {
    const std::size_t start = end - std::min(end, step);
    pieces.push_back({host.data() + start, device.data() + start, end - start});
  }
  cuferry::memcpy_batch(pieces);
  CHECK(holds_pattern(host, 1));
}

TEST_CASE("a pitch times a row doesn't wrap at 4 GiB, and a pitch may be above 2 GiB") {
  require_memory(6_GiB);
  const auto [pitch, height] =
      GENERATE(table<std::size_t, std::size_t>({{64_KiB + 8, 70'000}, {2_GiB + 8, 3}}));
  constexpr std::size_t width = 24;
  const buffer device(memory::device, (height - 1) * pitch + width);
  std::uint64_t key = 0;
  for (const routing choice : {routing::automatic, routing::kernel, routing::no_kernels}) {
    const routed way(choice, {});
    const auto rows = pattern(++key, width * height);
    cuferry::memcpy_2d_async(device.data(), pitch, rows.data(), width, width, height, way.how)
        .wait();
    CHECK(std::memcmp(contents(device.data() + (height - 1) * pitch, width).data(),
                      &rows[(height - 1) * width], width) == 0);
    const buffer sparse(memory::pageable, device.size());
    cuferry::memcpy_2d(sparse.data(), pitch, device.data(), pitch, width, height, way.how);
    std::vector<std::byte> back(rows.size());
    cuferry::memcpy_2d(back.data(), width, sparse.data(), pitch, width, height);
    CHECK((back == rows));
  }
}

TEST_CASE("a sliced array goes up without a temporary of its size") {
  require_memory(4_GiB);
  constexpr std::size_t row = 512_MiB;
  const buffer host(memory::pageable, 2 * (row + 4));
  const buffer device(memory::device, 2 * row);
  fill_pattern(host.data() + 4, row, 1);
  fill_pattern(host.data() + row + 8, row, 2);
  cuda_try(cudaMemsetAsync(device.data(), 0, device.size(), nullptr));
  cuda_try(cudaDeviceSynchronize());
  const auto engine = test_engine(64_MiB);
  CHECK(peak_growth_during([&] {
          cuferry::memcpy_2d(device.data(), row, host.data() + 4, row + 4, row, 2,
                             cuferry::policy().with(engine));
        }) < 100_MiB);
  CHECK(holds_pattern(contents(device.data(), row), 1));
  CHECK(holds_pattern(contents(device.data() + row, row), 2));
}

TEST_CASE("a file's offsets don't wrap at 4 GiB, and blocking calls take only staging memory") {
  require_memory(3_GiB);
  const scratch_directory directory;
  const buffer device = device_pattern(1, 512_MiB + 3);
  const buffer back(memory::device, device.size());
  put_pattern(back.data(), back.size(), 2);
  const auto how = cuferry::policy().with(test_engine(32_MiB));
  constexpr std::uint64_t offset = 4_GiB - 100_MiB - 1;
  CHECK(peak_growth_during([&] {
          cuferry::write_file(directory / "sparse", {{device.data(), offset, device.size()}}, how);
          cuferry::read_file(directory / "sparse", back.data(), back.size(), offset, how);
        }) < 40_MiB);
  CHECK(std::filesystem::file_size(directory / "sparse") == offset + device.size());
  CHECK(holds_pattern(contents(back), 1));
}
