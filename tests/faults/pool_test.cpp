// A pinned_pool with two devices, or where pinning is refused.

#include <thread>

#include "fixtures.hpp"
#include "model/model.hpp"
#include "testing.hpp"

TEST_CASE("a vector that goes after a change of device follows both default streams") {
  const cuferry::pinned_pool pool(16_MiB);
  const int held_device = GENERATE(0, 1);
  cuda_try(cudaSetDevice(held_device));
  hold held(cudaStreamLegacy);
  cuda_try(cudaSetDevice(0));
  auto elements = std::make_unique<cuferry::pinned_vector<char>>(2_MiB, pool);
  const char* const data = elements->data();
  cuda_try(cudaSetDevice(1));
  elements.reset();
  std::this_thread::sleep_for(5ms);
  if (held_device == 0) CHECK(pool.allocate_async(2_MiB, {}) != data);
  CHECK(pool.allocate(2_MiB) != data);
  held.release();
  cuda_try(cudaSetDevice(0));
  pool.trim();
  CHECK(pool.pinned() == pool.allocated());
}

TEST_CASE_METHOD(changed_machine,
                 "where pinning is refused, a pool first gives up what it caches") {
  model::settings().pin_limit = model::registered_bytes() + 20_MiB;
  const cuferry::pinned_pool pool(1_GiB);
  for (std::size_t bytes = 1_MiB; bytes <= 20_MiB; bytes += 1_MiB)
    pool.deallocate(pool.allocate(bytes));
  CHECK(error_from([&] { static_cast<void>(pool.allocate(21_MiB)); }).code() ==
        cuda_code(cudaErrorMemoryAllocation));
}

TEST_CASE_METHOD(changed_machine,
                 "a trim that can't wait for the device keeps what may be in use") {
  const cuferry::pinned_pool pool(8_MiB);
  void* const data = pool.allocate(2_MiB);
  const stream own;
  const graph captured(own.get(), [&] { pool.deallocate_async(data, own); });
  model::settings().pin_limit = model::registered_bytes();
  CHECK(pool.trim() == 0);
  model::settings().pin_limit = SIZE_MAX;
  CHECK(pool.trim() == 2_MiB);
}
