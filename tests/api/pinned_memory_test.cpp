#include <utility>

#include "testing.hpp"

TEST_CASE("a pinned_buffer is pinned for its lifetime") {
  const std::size_t bytes = GENERATE(as<std::size_t>{}, 1, 5_MiB + 1);
  cuferry::pinned_buffer first(bytes);
  const void* const data = first.data();
  CHECK(is_pinned(data, bytes));

  cuferry::pinned_buffer second = std::move(first);
  CHECK(first.size() == 0);  // NOLINT(bugprone-use-after-move, clang-analyzer-cplusplus.Move)
  CHECK(second.size() == bytes);
  cuferry::copy(device_pattern(1, bytes), second);
  CHECK(holds_pattern(second, 1));

  second = cuferry::pinned_buffer(0);
  CHECK(second.data() == nullptr);
  CHECK_FALSE(is_pinned(data, 1));
}

TEST_CASE("a pool pins a block at a time, up to its capacity") {
  cuferry::staging_pool pool(5_MiB, 2_MiB);
  CHECK(pool.pinned() == 0);
  const auto first = pool.acquire(1_MiB + 1);
  CHECK(first.size() == 1_MiB + 1);
  CHECK(is_pinned(first.data(), first.size()));
  CHECK(pool.pinned() == 2_MiB);
  CHECK(pool.leased() == 1_MiB + 4_KiB);

  const auto second = pool.acquire(2_MiB);
  CHECK_FALSE(pool.try_acquire(2_MiB));
  CHECK(pool.try_acquire(1_MiB));
  CHECK(pool.pinned() == 5_MiB);
}

TEST_CASE("returned leases join up again, in any order") {
  cuferry::staging_pool pool(3_MiB, 3_MiB);
  std::vector<cuferry::staging_pool::lease> leases(3);
  for (auto& lease : leases) lease = pool.acquire(1_MiB);
  using order = std::vector<std::size_t>;
  for (const auto i : GENERATE(order{0, 1, 2}, order{2, 1, 0}, order{0, 2, 1})) {
    CHECK_FALSE(pool.try_acquire(3_MiB));
    leases[i] = {};
  }
  CHECK(pool.leased() == 0);
  CHECK(pool.try_acquire(3_MiB));
}

TEST_CASE("threads wait their turn for a full pool, and never share memory") {
  cuferry::staging_pool pool(128_KiB, 64_KiB);
  CHECK(all_threads(6, [&](std::size_t thread) {
    bool intact = true;
    for (std::size_t i = 0; i < 200; ++i) {
      auto lease = pool.acquire(1 + (thread * 7919 + i * 4093) % 64_KiB);
      fill_pattern(lease, thread);
      std::this_thread::yield();
      intact = intact && holds_pattern(lease, thread);
    }
    return intact;
  }));
  CHECK(pool.pinned() <= 128_KiB);
}

TEST_CASE("lending and returning don't wait for the device") {
  cuferry::staging_pool pool(4_MiB, 2_MiB);
  const held_stream held;
  CHECK(pool.acquire(2_MiB));
  pool.reserve();
  CHECK(held.holding());
}

TEST_CASE("a lease outlives its pool") {
  auto lease = cuferry::staging_pool(1_MiB).acquire(1000);
  const void* const data = lease.data();
  CHECK(is_pinned(data, 1000));
  lease = {};
  CHECK_FALSE(is_pinned(data, 1000));
}

TEST_CASE("a lease that could never be served is an error, not a wait") {
  cuferry::staging_pool pool(4_MiB, 1_MiB);
  CHECK_THROWS_WITH(pool.acquire(1_MiB + 1), ContainsSubstring("a lease holds 1 to 1048576"));
  CHECK_THROWS_AS(pool.try_acquire(0), cuferry::error);
  CHECK_THROWS_AS(cuferry::staging_pool(100), cuferry::error);
}
