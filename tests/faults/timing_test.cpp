// Reports on a GPU whose copy engines or hardware queues are busy, as only the model can arrange.

#include <array>

#include "fixtures.hpp"
#include "model/model.hpp"
#include "testing.hpp"

TEST_CASE_METHOD(changed_machine, "a report counts the wait for a copy engine") {
  model::settings().dma_delay = 50ms;
  const buffer host(GENERATE(memory::pageable, memory::pinned), 300_KiB);
  const buffer device(memory::device, host.size());
  const stream own;
  const hold earlier(own.get(), GENERATE(0ms, 20ms));
  CHECK(cuferry::copy_async(device, host, own).report().time >= 50ms);
  CHECK(cuferry::copy_async(host, device, own).report().time >= 50ms);
}

TEST_CASE_METHOD(changed_machine, "a small copy's report counts most of that wait") {
  model::settings().dma_delay = 200ms;
  const buffer host(GENERATE(memory::pageable, memory::pinned), 100_KiB);
  const buffer device(memory::device, host.size());
  const stream own;
  // Unwatched, it has only the private stream's timestamp, which the model takes on another thread.
  const bool watched = GENERATE(true, false);
  const auto time_of = [&](cuferry::transfer copy) {
    if (!watched) cuda_try(cudaStreamSynchronize(own.get()));
    return copy.report().time;
  };
  CHECK(time_of(cuferry::copy_async(device, host, own)) >= 100ms);
  CHECK(time_of(cuferry::copy_async(host, device, own)) >= 100ms);
}

TEST_CASE_METHOD(changed_machine, "a held hardware queue cuts only the first move from a report") {
  const bool upload = GENERATE(true, false);
  const buffer host(GENERATE(memory::pageable, memory::pinned), 300_KiB);
  const buffer device(memory::device, host.size());
  const buffer scratch(memory::device, 200);
  const std::size_t lead = GENERATE(as<std::size_t>{}, 0, 100);
  CAPTURE(upload, lead);
  const stream own;
  const auto how = cuferry::on(own).with(test_engine()).via(cuferry::route::dma);
  model::settings().dma_delay = 50ms;
  // The queue lets go in the middle of the last move, which follows the lead or a head.
  model::settings().private_stream_delay = 75ms;
  auto copy = cuferry::memcpy_batch_async(
      {{scratch.data(), scratch.data() + 100, lead},
       {(upload ? device : host).data(), (upload ? host : device).data(), host.size()}},
      how);
  cuda_try(cudaStreamSynchronize(own.get()));
  CHECK(copy.report().time >= 50ms);
}

TEST_CASE_METHOD(changed_machine, "a held hardware queue holds up no transfer") {
  const buffer host(memory::pinned, GENERATE(as<std::size_t>{}, 800, 300_KiB));
  const buffer device(memory::device, host.size());
  const stream own;
  const auto how = cuferry::on(own).with(test_engine());
  model::settings().private_stream_delay = 1s;
  auto copy = cuferry::copy_async(host, device, how);
  CHECK(copy.report().time > 0s);
  CHECK_FALSE(model::private_streams_idle());
}

TEST_CASE_METHOD(changed_machine, "a held hardware queue doesn't add a late look to a report") {
  const auto via = GENERATE(cuferry::route::dma, cuferry::route::kernel);
  const bool upload = GENERATE(true, false);
  const buffer host(GENERATE(memory::pageable, memory::pinned),
                    GENERATE(as<std::size_t>{}, 800, 4_MiB));
  CAPTURE(via, upload, host.size());
  const buffer device(memory::device, host.size());
  const stream own;
  const auto how = cuferry::on(own).with(test_engine()).via(via);
  model::settings().private_stream_delay = 100ms;
  const auto called = std::chrono::steady_clock::now();
  auto copy = cuferry::copy_async(upload ? host : device, upload ? device : host, how);
  cuda_try(cudaStreamSynchronize(own.get()));
  const auto taken = std::chrono::steady_clock::now() - called;
  std::this_thread::sleep_for(20ms);
  CHECK(copy.report().time > 0s);
  CHECK(copy.report().time <= taken);
}

TEST_CASE_METHOD(changed_machine, "a held hardware queue leaves a waited copy most of its time") {
  const buffer host(memory::pinned, 100_KiB);
  const buffer device(memory::device, host.size());
  const stream own;
  const auto via = GENERATE(cuferry::route::dma, cuferry::route::kernel);
  const auto how = cuferry::on(own).with(test_engine()).via(via);
  model::settings().dma_delay = model::settings().kernel_delay = 200ms;
  model::settings().private_stream_delay = GENERATE(180ms, 300ms);
  CHECK(cuferry::copy_async(host, device, how).report().time >= 100ms);
}

TEST_CASE("no timestamp puts an idle stream's copy behind bulk that goes the other way") {
  const bool upload = GENERATE(true, false);
  const buffer host(GENERATE(memory::pageable, memory::pinned),
                    GENERATE(as<std::size_t>{}, 100_KiB, 256_KiB, 3_MiB));
  CAPTURE(upload, host.size());
  const buffer device(memory::device, host.size());
  const buffer pinned(memory::pinned, 100_KiB);
  const stream own;
  const auto other_way = upload ? cudaMemcpyDeviceToHost : cudaMemcpyHostToDevice;
  cuda_try(cudaMemcpyAsync((upload ? pinned : device).data(), (upload ? device : pinned).data(),
                           pinned.size(), other_way, own.get()));
  cuda_try(cudaStreamSynchronize(own.get()));
  cuferry::copy_async(upload ? host : device, upload ? device : host, own).wait();
  CHECK(model::stamps_after_dma(own.get(), other_way) == 0);
}

TEST_CASE_METHOD(changed_machine, "no timestamp puts an idle stream's kernel copy behind bulk") {
  const buffer host(GENERATE(memory::pageable, memory::pinned),
                    GENERATE(as<std::size_t>{}, 800, 300_KiB));
  const buffer device(memory::device, host.size());
  const buffer flag(memory::pinned, 1);
  const stream own;
  const auto how = cuferry::on(own).with(test_engine()).via(cuferry::route::kernel);
  model::settings().private_stream_delay = 1s;
  // More of them than the private stream takes while it is held.
  for (int i = 0; i < 70; ++i) {
    cuda_try(cudaMemcpyAsync(flag.data(), device.data(), 1, cudaMemcpyDefault, own.get()));
    cuda_try(cudaStreamSynchronize(own.get()));
    cuferry::copy_async(device, host, how).wait();
    model::settings().private_stream_delay = 0s;
  }
  CHECK(model::stamps_after_dma(own.get(), cudaMemcpyDeviceToHost) == 0);
}

TEST_CASE("no timestamp puts an idle stream's narrow rows behind bulk") {
  const buffer host(memory::pinned, 2_MiB);
  const buffer device(memory::device, host.size());
  const stream own;
  const auto plain = cuferry::on(own).with(test_engine());
  const std::array policies{plain, plain.urgent(), plain.via(cuferry::route::kernel)};
  const auto how = policies.at(GENERATE(0U, 1U, 2U));
  cuda_try(cudaMemcpyAsync(host.data(), device.data(), 1, cudaMemcpyDefault, own.get()));
  cuda_try(cudaStreamSynchronize(own.get()));
  auto copy =
      cuferry::memcpy_2d_async(device.data(), 32, host.data(), 32, 8, host.size() / 32, how);
  CHECK(copy.report().via == cuferry::route::kernel);
  CHECK(model::stamps_after_dma(own.get(), cudaMemcpyDeviceToHost) == 0);
}

TEST_CASE_METHOD(changed_machine, "a timestamp that fails doesn't cut a move out of a report") {
  const buffer host(memory::pinned, 300_KiB);
  const buffer device(memory::device, host.size());
  const buffer back(memory::pinned, host.size());
  const buffer other(memory::device, host.size());
  const stream own;
  const auto how = cuferry::on(own).with(test_engine()).via(cuferry::route::dma);
  const auto two_moves = [&] {
    return cuferry::memcpy_batch_async(
        {{device.data(), host.data(), host.size()}, {back.data(), other.data(), back.size()}}, how);
  };
  two_moves().wait();
  model::settings().dma_delay = 10ms;
  int survived = 0;
  for (int nth = 1; nth == 1 || !model::failed_call().empty(); ++nth) {
    const hold earlier(own.get(), 5ms);
    model::fail_call(nth);
    try {
      auto copy = two_moves();
      if (model::failed_call().empty()) model::fail_call(0);
      CHECK(copy.report().time >= 20ms);
      survived += model::failed_call() == "cuEventRecord" ? 1 : 0;
    } catch (const cuferry::error&) {
      CHECK_FALSE(model::failed_call().empty());
    }
  }
  CHECK(survived > 0);
}
