// What a pinned pool holds, and when it reuses memory that no stream was named for.

#include <algorithm>

#include "testing.hpp"

TEST_CASE("a default pinned_vector is not reused while any stream may still read it") {
  const buffer device(memory::device, GENERATE(as<std::size_t>{}, 100_KiB, 2_MiB));
  held_stream held;
  {
    cuferry::pinned_vector<std::byte> source(device.size());
    fill_pattern(source, 1);
    cuferry::copy_async(source, device, held).detach();
  }
  cuferry::pinned_vector<std::byte> next(device.size());
  fill_pattern(next, 2);
  CHECK(held.holding());
  held.release();
  cuda_try(cudaStreamSynchronize(held.get()));
  CHECK(holds_pattern(contents(device), 1));
}

TEST_CASE("a pool that needs such memory waits for all streams, and breaks no capture") {
  const cuferry::pinned_pool pool(2_MiB);
  const buffer device(memory::device, 2_MiB);
  const stream capturing;
  const held_stream delayed(100ms);
  {
    cuferry::pinned_vector<std::byte> source(device.size(), pool);
    fill_pattern(source, 1);
    cuferry::copy_async(source, device, delayed).detach();
  }
  const graph captured(capturing.get(), [&] {
    CHECK(all_threads(1, [&](std::size_t) {
      cuferry::pinned_vector<std::byte> next(device.size(), pool);
      fill_pattern(next, 2);
      return !delayed.holding();
    }));
  });
  CHECK(holds_pattern(contents(device), 1));
}

TEST_CASE("one vector at a time, ever larger, keeps at most 512 MiB pinned") {
  const cuferry::pinned_pool pool(16_GiB);
  const cuferry::pinned_allocator<char> allocator(pool);
  std::size_t most = 0;
  for (std::size_t bytes = 1_MiB; bytes <= 96_MiB; bytes += 5_MiB) {
    allocator.deallocate(allocator.allocate(bytes), bytes);
    most = std::max(most, pool.pinned());
  }
  CHECK(most <= 512_MiB);
}

TEST_CASE("frees on a held stream don't let a pool outgrow its bound") {
  const cuferry::pinned_pool pool(16_GiB);
  const held_stream delayed(2s);
  for (int i = 0; i < 6; ++i) pool.deallocate_async(pool.allocate(100_MiB), delayed);
  CHECK(pool.pinned() <= 512_MiB);
}

TEST_CASE("small survivors don't keep large blocks pinned past the bound") {
  const cuferry::pinned_pool pool(16_GiB);
  for (std::size_t bytes = 80_MiB; bytes < 100_MiB; bytes += 2_MiB) {
    pool.deallocate(pool.allocate(bytes));
    // This leaves a hole that fits the survivor best.
    void* const most = pool.allocate(bytes - 1_MiB);
    CHECK(is_pinned(pool.allocate(1_MiB), 1_MiB));
    pool.deallocate(most);
    CHECK(pool.pinned() <= 512_MiB);
  }
}

TEST_CASE("holes that are always a little too small don't let a pool outgrow its bound") {
  const cuferry::pinned_pool pool(16_GiB);
  std::size_t peak = 0;
  for (std::size_t bytes = 16_KiB; bytes < 1_MiB; bytes *= 2) {
    std::vector<void*> added;
    while (pool.allocated() + bytes <= 128_MiB) added.push_back(pool.allocate(bytes));
    peak = std::max(peak, pool.allocated());
    CHECK(pool.pinned() <= std::max(4 * peak, 512_MiB));
    std::sort(added.begin(), added.end());
    for (std::size_t i = 0; i < added.size(); i += 2) pool.deallocate(added[i]);
  }
}

TEST_CASE("tiny vectors that come and go are reused long before they fill the bound") {
  const cuferry::pinned_pool pool(1_GiB);
  const cuferry::pinned_allocator<char> allocator(pool);
  for (int i = 0; i < 140'000; ++i) allocator.deallocate(allocator.allocate(1), 1);
  CHECK(pool.pinned() <= 18_MiB);
}
