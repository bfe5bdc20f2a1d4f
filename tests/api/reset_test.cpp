#include "testing.hpp"

TEST_CASE("after a device reset the default engine starts afresh, and an old engine throws") {
  const auto old_engine = test_engine();
  const auto old_policy = cuferry::policy().with(old_engine);
  const cuferry::pinned_buffer old_buffer(1_MiB);
  REQUIRE(round_trips(form::async, 2_MiB, old_policy));
  REQUIRE(round_trips(form::async, 2_MiB));

  cuda_try(cudaDeviceReset());
  CHECK(cuferry::pinned_buffer(100).size() == 100);
  CHECK(round_trips(form::async, 2_MiB));
  CHECK(cuferry::default_engine().stats().staged_copies == 2);
  CHECK_THROWS_WITH(round_trips(form::async, 2_MiB, old_policy), ContainsSubstring("was reset"));
  CHECK_THROWS_WITH(old_engine.prepare(), ContainsSubstring("was reset"));
}

TEST_CASE("after a device reset, pools pin their memory again, and unpin it at their end") {
  void* before = nullptr;
  void* after = nullptr;
  {
    const cuferry::pinned_pool pool(16_MiB);
    cuferry::staging_pool staging(2_MiB, 1_MiB);
    const auto lease = staging.acquire(1_MiB);
    before = pool.allocate(2_MiB);
    pool.deallocate_async(pool.allocate(100), cudaStreamPerThread);
    const buffer host(memory::pageable, 4_KiB);
    const cuferry::scoped_pin old_pin(host);

    cuda_try(cudaDeviceReset());
    after = pool.allocate(4_MiB);
    CHECK(is_pinned(before, 2_MiB));
    CHECK(is_pinned(after, 4_MiB));
    CHECK(is_pinned(staging.acquire(1_MiB).data(), 1_MiB));
    const cuferry::scoped_pin new_pin(host);
    CHECK(is_pinned(host.data(), host.size()));
  }
  CHECK_FALSE(is_pinned(before, 1));
  CHECK_FALSE(is_pinned(after, 1));
}

TEST_CASE("transfers that had ended before a device reset are not reported as failures") {
  int failures = 0;
  cuferry::config settings;
  settings.on_error = [&](const cuferry::error&) { ++failures; };
  const cuferry::engine engine(settings);
  {
    cuferry::transfer kept;
    {
      const buffer host(GENERATE(memory::pageable, memory::pinned), 1_MiB);
      const buffer device(memory::device, host.size());
      kept = cuferry::copy_async(host, device, cuferry::policy().with(engine));
      cuferry::copy_async(device, host, cuferry::policy().with(engine)).detach();
      cuda_try(cudaDeviceSynchronize());
    }
    cuda_try(cudaDeviceReset());
  }
  CHECK_NOTHROW(engine.check());
  CHECK(failures == 0);
}
