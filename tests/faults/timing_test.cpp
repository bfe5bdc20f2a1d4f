// Timestamps on a GPU whose copy engines are busy, as only the model can arrange.

#include <array>

#include "fixtures.hpp"
#include "model/model.hpp"
#include "testing.hpp"

TEST_CASE_METHOD(changed_machine, "a report counts the wait for a copy engine") {
  model::settings().dma_delay = 50ms;
  const buffer host(GENERATE(memory::pageable, memory::pinned), 300_KiB);
  const buffer device(memory::device, host.size());
  const stream own;
  const auto how = cuferry::on(own).timed();
  const hold earlier(own.get(), GENERATE(0ms, 20ms));
  auto download = cuferry::copy_async(device, host, how);
  cuda_try(cudaStreamSynchronize(own.get()));
  CHECK(download.report().time.get() >= 50ms);
}

TEST_CASE("without timed, no timestamp puts a copy behind bulk that goes the other way") {
  const buffer host(GENERATE(memory::pageable, memory::pinned),
                    GENERATE(as<std::size_t>{}, 800, 256_KiB, 3_MiB));
  const buffer device(memory::device, host.size());
  const buffer flag(memory::pinned, 1);
  const stream own;
  const auto plain = cuferry::on(own).with(test_engine());
  const std::array policies{plain, plain.urgent(), plain.via(cuferry::route::kernel),
                            plain.timed()};
  const std::size_t which = GENERATE(0U, 1U, 2U, 3U);
  CAPTURE(host.size(), which);
  cuda_try(cudaMemcpyAsync(flag.data(), device.data(), 1, cudaMemcpyDefault, own.get()));
  cuda_try(cudaStreamSynchronize(own.get()));
  cuferry::copy_async(host, device, policies.at(which)).wait();
  CHECK((model::stamps_after_dma(own.get(), cudaMemcpyDeviceToHost) > 0) == (which == 3));
}

TEST_CASE_METHOD(changed_machine, "whichever call fails, a report is never too short") {
  const buffer host(memory::pinned, 300_KiB);
  const buffer device(memory::device, host.size());
  const buffer back(memory::pinned, host.size());
  const buffer other(memory::device, host.size());
  const stream own;
  const auto how = cuferry::on(own).with(test_engine()).via(cuferry::route::dma).timed();
  const auto two_moves = [&] {
    return cuferry::memcpy_batch_async(
        {{device.data(), host.data(), host.size()}, {back.data(), other.data(), back.size()}}, how);
  };
  two_moves().wait();
  model::settings().dma_delay = 10ms;
  for (int nth = 1; nth == 1 || !model::failed_call().empty(); ++nth) {
    model::fail_call(nth);
    double seconds = 1;
    try {
      seconds = two_moves().report().time.count();
    } catch (const cuferry::error&) {
      CHECK_FALSE(model::failed_call().empty());
    }
    if (model::failed_call().empty()) model::fail_call(0);
    CHECK(seconds >= 0.02);
  }
}
