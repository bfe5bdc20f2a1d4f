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
