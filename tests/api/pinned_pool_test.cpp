#include <algorithm>
#include <list>
#include <memory_resource>
#include <numeric>
#include <random>
#include <thread>

#include "testing.hpp"

TEST_CASE("a pinned_pool pins what is asked for, with no rounding to a power of two") {
  const cuferry::pinned_pool pool(64_MiB);
  CHECK(pool.pinned() == 0);
  void* const data = pool.allocate(33_MiB + 1);
  CHECK(is_pinned(data, 33_MiB + 1));
  CHECK(pool.pinned() == 33_MiB + 4_KiB);
  CHECK(pool.allocated() == pool.pinned());

  pool.deallocate(data);
  CHECK(pool.allocated() == 0);
  CHECK(pool.allocate(20_MiB) == data);
  CHECK(pool.pinned() == 33_MiB + 4_KiB);
}

TEST_CASE("small allocations share a block, and leave large ones whole") {
  const cuferry::pinned_pool pool(64_MiB);
  void* const large = pool.allocate(8_MiB);
  pool.deallocate(large);
  for (int i = 0; i < 1000; ++i) CHECK(is_pinned(pool.allocate(100), 100));
  CHECK(pool.allocate(8_MiB) == large);
  CHECK(pool.pinned() == 10_MiB);
}

TEST_CASE("any power of two is an alignment") {
  const cuferry::pinned_pool pool(64_MiB);
  for (const std::size_t alignment : {std::size_t{1}, 4_KiB, 64_KiB, 4_MiB}) {
    for (const std::size_t bytes : {std::size_t{1}, 1_MiB + 1}) {
      void* const data = pool.allocate(bytes, alignment);
      CHECK(reinterpret_cast<std::uintptr_t>(data) % alignment == 0);
      CHECK(is_pinned(data, bytes));
    }
  }
}

TEST_CASE("trim unpins what is unused, and no more") {
  const cuferry::pinned_pool pool(64_MiB);
  void* const kept = pool.allocate(3_MiB);
  void* const first = pool.allocate(4_MiB);
  void* const second = pool.allocate(5_MiB);
  pool.deallocate(first);
  const held_stream delayed(20ms);
  pool.deallocate_async(second, delayed);
  CHECK(pool.trim(8_MiB) == 4_MiB);
  CHECK(pool.trim() == 5_MiB);
  CHECK(pool.pinned() == 3_MiB);
  CHECK(is_pinned(kept, 3_MiB));
  CHECK_FALSE(is_pinned(first, 1));
}

TEST_CASE("at its capacity, a pool waits for pending frees and gives up cached blocks") {
  const cuferry::pinned_pool pool(8_MiB);
  void* const first = pool.allocate(4_MiB);
  void* const second = pool.allocate(4_MiB);
  const auto full = error_from([&] { static_cast<void>(pool.allocate(1)); });
  CHECK(full.code() == std::errc::not_enough_memory);
  CHECK_THAT(full.what(), ContainsSubstring("8388608 of the pool's 8388608 are allocated"));

  const held_stream delayed(20ms);
  pool.deallocate_async(first, delayed);
  CHECK(pool.allocate(3_MiB) == first);
  CHECK_FALSE(delayed.holding());
  CHECK(is_pinned(pool.allocate(100), 100));
  pool.deallocate(second);
  CHECK(pool.pinned() == 8_MiB);

  const cuferry::pinned_pool other(8_MiB);
  other.deallocate(other.allocate(5_MiB));
  CHECK(is_pinned(other.allocate(7_MiB), 7_MiB));
  CHECK(other.pinned() == 7_MiB);
}

TEST_CASE("a pool refuses bad input, and loses nothing by it") {
  const cuferry::pinned_pool pool(4_MiB);
  CHECK(pool.allocate(0) == nullptr);
  CHECK_NOTHROW(pool.deallocate(nullptr));
  CHECK_THROWS_WITH(pool.allocate(1, 48), ContainsSubstring("48, is no power of two"));
  CHECK_THROWS_WITH(pool.allocate(1, 0), ContainsSubstring("no power of two"));
  CHECK_THROWS_WITH(pool.allocate(SIZE_MAX), ContainsSubstring("no room"));
  CHECK_THROWS_AS(cuferry::pinned_pool(4_MiB, 99).allocate(1), cuferry::error);

  auto* const data = static_cast<std::byte*>(pool.allocate(1000));
  CHECK_THROWS_WITH(pool.deallocate(data + 256), ContainsSubstring("not allocated from this"));
  pool.deallocate_async(data, {});
  CHECK_THROWS_AS(pool.deallocate(data), cuferry::error);
  CHECK(pool.allocated() == 0);
}

TEST_CASE("memory that is freed on a stream goes to nobody else until the stream has passed") {
  const cuferry::pinned_pool pool(64_MiB);
  const std::size_t bytes = GENERATE(as<std::size_t>{}, 100_KiB, 2_MiB);
  const buffer device(memory::device, bytes);
  const stream other;
  held_stream held;
  void* const source = pool.allocate(bytes);
  fill_pattern(source, bytes, 1);
  cuda_try(cudaMemcpyAsync(device.data(), source, bytes, cudaMemcpyDefault, held.get()));
  pool.deallocate_async(source, held);

  for (void* next : {pool.allocate(bytes), pool.allocate_async(bytes, other)}) {
    CHECK(next != source);
    fill_pattern(next, bytes, 2);
  }
  CHECK(pool.allocate_async(bytes, held) == source);
  pool.deallocate_async(source, held);
  CHECK(held.holding());

  held.release();
  cuda_try(cudaStreamSynchronize(held.get()));
  CHECK(holds_pattern(contents(device), 1));
  CHECK(pool.allocate(bytes) == source);
}

TEST_CASE("allocating and freeing varied sizes never waits for the device") {
  const cuferry::pinned_pool pool(256_MiB);
  const stream own;
  const held_stream unrelated;
  for (std::size_t bytes = 1; bytes < 40_MiB; bytes = bytes * 3 + 1) {
    pool.deallocate(pool.allocate(bytes));
    pool.deallocate_async(pool.allocate_async(bytes, own), own);
    const cuferry::pinned_vector<char> elements(bytes, {pool, unrelated});
  }
  CHECK(unrelated.holding());
}

TEST_CASE("memory that is freed during a capture is kept until a trim") {
  const cuferry::pinned_pool pool(16_MiB);
  void* const source = pool.allocate(2_MiB);
  fill_pattern(source, 2_MiB, 1);
  const buffer device(memory::device, 2_MiB);
  const stream own;
  const graph captured(own.get(), [&] {
    cuferry::memcpy_async(device.data(), source, 2_MiB, own).detach();
    pool.deallocate_async(source, own);
    fill_pattern(pool.allocate_async(2_MiB, own), 2_MiB, 2);
  });
  captured.replay();
  CHECK(holds_pattern(contents(device), 1));
  CHECK(pool.trim() == 2_MiB);
}

TEST_CASE("a vector that goes while a blocking stream is captured is reused afterwards") {
  const cuferry::pinned_pool pool(2_MiB);
  const stream capturing(cudaStreamDefault);
  const graph captured(capturing.get(),
                       [&] { const cuferry::pinned_vector<char> gone(2_MiB, pool); });
  cuda_try(cudaDeviceSynchronize());
  const cuferry::pinned_vector<char> next(2_MiB, pool);
  CHECK(pool.pinned() == 2_MiB);
}

TEST_CASE("threads that share a small pool never share memory") {
  const cuferry::pinned_pool pool(24_MiB);
  const std::uint32_t seed = Catch::getSeed();
  CHECK(all_threads(4, [&](std::size_t thread) {
    std::minstd_rand random(seed + thread);
    const buffer device(memory::device, 2_MiB);
    const stream own;
    bool intact = true;
    for (std::uint64_t key = thread * 1000; key < thread * 1000 + 150 && intact; ++key) {
      const std::size_t bytes = 1 + random() % (device.size() >> random() % 12);
      void* const data = pool.allocate(bytes);
      fill_pattern(data, bytes, key);
      cuferry::memcpy_async(device.data(), data, bytes, own).detach();
      pool.deallocate_async(data, own);
      if (key % 50 == 0) pool.trim();
      if (key % 3 != 0) continue;
      cuda_try(cudaStreamSynchronize(own.get()));
      intact = holds_pattern(contents(device.data(), bytes), key);
    }
    cuda_try(cudaStreamSynchronize(own.get()));
    return intact;
  }));
  pool.trim();
  CHECK(pool.pinned() == 0);
}

TEST_CASE("a pinned_vector is pinned, grows, and may go while its stream still reads it") {
  const buffer device(memory::device, 1_MiB);
  hold held(cudaStreamLegacy);
  {
    cuferry::pinned_vector<std::byte> source;
    for (const std::byte each : pattern(1, device.size())) source.push_back(each);
    CHECK(is_pinned(source.data(), source.size()));
    cuferry::copy_async(source, device, {}).detach();
  }
  const cuferry::pinned_vector<std::byte> next(device.size());
  CHECK(held.holding());
  held.release();
  cuda_try(cudaStreamSynchronize(nullptr));
  CHECK(holds_pattern(contents(device), 1));
}

TEST_CASE("the allocator rebinds, keeps its pool alive, and fails as a bad_alloc that says why") {
  std::list<int, cuferry::pinned_allocator<int>> numbers({1, 2}, cuferry::pinned_pool(2_MiB));
  CHECK(is_pinned(&numbers.back(), sizeof(int)));
  CHECK(numbers.get_allocator() != cuferry::pinned_allocator<char>());
  CHECK(cuferry::pinned_allocator<int>() == cuferry::pinned_allocator<char>());

  cuferry::pinned_vector<char> letters(numbers.get_allocator());
  CHECK_THROWS_AS(letters.resize(3_MiB), std::bad_alloc);
  CHECK_THROWS_WITH(letters.resize(3_MiB), ContainsSubstring("no room for 3145728 bytes"));
}

TEST_CASE("a pmr container takes a pinned_resource") {
  const cuferry::pinned_pool pool(8_MiB);
  cuferry::pinned_resource resource(pool);
  {
    const std::pmr::vector<double> values(1000, &resource);
    CHECK(is_pinned(values.data(), 8000));
    CHECK(pool.allocated() >= 8000);
  }
  CHECK(pool.allocated() == 0);
}

TEST_CASE("allocations stay apart in a pool that is too full to keep large and small ones apart") {
  const cuferry::pinned_pool pool(4_MiB);
  pool.deallocate(pool.allocate(4_MiB));
  std::vector<std::pair<void*, std::size_t>> live;
  for (const std::size_t bytes : {1_MiB, std::size_t{256}, 1_MiB, std::size_t{256}}) {
    live.emplace_back(pool.allocate(bytes, bytes == 1_MiB ? 4_KiB : 1), bytes);
    fill_pattern(live.back().first, bytes, live.size());
  }
  for (std::size_t i = 0; i < live.size(); ++i)
    CHECK(holds_pattern(live[i].first, live[i].second, i + 1));
}

TEST_CASE("threads all find room while one of them unpins a cached block") {
  for (int round = 0; round < 30; ++round) {
    const cuferry::pinned_pool pool(4_MiB);
    pool.deallocate(pool.allocate(4_MiB));
    CHECK(all_threads(4, [&](std::size_t) { return pool.allocate(256) != nullptr; }));
  }
}

TEST_CASE("a vector on one thread's default stream may go on another thread") {
  const cuferry::pinned_pool pool(8_MiB);
  const hold held(cudaStreamPerThread);
  cuferry::pinned_vector<char> first(2_MiB, {pool, cudaStreamPerThread});
  const char* const data = first.data();
  std::thread([gone = std::move(first)] {}).join();
  CHECK(pool.allocate(2_MiB) != data);
  CHECK(held.holding());
}
