// The workers' side of the gates, with the test in the part of the stream.

#include <cuferry/detail/workers/job_queue.hpp>
#include <cuferry/detail/workers/worker_team.hpp>

#include <catch2/catch_test_macros.hpp>

#include <array>
#include <future>
#include <memory>
#include <string>
#include <thread>
#include <vector>

using namespace cuferry::detail;

namespace {

struct bare_lane {
  bare_lane() { jobs.attach(shared); }

  /// Three chunks of two slices through two slots.
  std::shared_ptr<job> post(direction way, std::uint32_t first_step) {
    const std::vector<chunk> chunks{
        {0, 2, slots.data(), 1, 0, 0}, {2, 2, &slots[2], 1, 0, 0}, {4, 2, slots.data(), 1, 0, 1}};
    auto work = std::make_shared<job>(
        way, chunks, [](std::size_t, std::byte*, std::size_t) {}, 1, first_step);
    jobs.post(work);
    return work;
  }

  std::vector<std::uint32_t> claim_all() {
    std::vector<std::uint32_t> slices;
    jobs.renew_offer();
    while (const auto slice = jobs.claim()) slices.push_back(*slice);
    return slices;
  }

  std::size_t run_all() {
    const auto slices = claim_all();
    for (const auto slice : slices) jobs.run(slice);
    return slices.size();
  }

  std::array<std::byte, 4> slots{};
  flags shared;
  job_queue jobs;
};

}  // namespace

TEST_CASE_METHOD(bare_lane, "an upload waits for the stream, and for each slot, across the wrap") {
  const auto work = post(direction::upload, UINT32_MAX);
  CHECK(run_all() == 0);
  shared.stream = work->step(0);
  CHECK(run_all() == 4);
  CHECK(shared.host == 1);
  shared.stream = work->step(1);
  CHECK(run_all() == 2);
  CHECK(work->released());
  CHECK_FALSE(jobs.busy());
}

TEST_CASE_METHOD(bare_lane, "a chunk is announced only when it and all before it are whole") {
  const auto work = post(direction::download, initial_step + 1);
  shared.stream = work->step(2);
  const auto slices = claim_all();
  REQUIRE(slices.size() == 4);
  for (const std::size_t i : {3U, 2U, 1U}) jobs.run(slices[i]);
  CHECK(shared.host == initial_step);
  jobs.run(slices[0]);
  CHECK(shared.host == work->step(2));
}

TEST_CASE_METHOD(bare_lane, "a cancelled job opens its own gates, in its turn, and no others") {
  const auto first = post(direction::download, initial_step + 1);
  const auto cancelled = post(direction::upload, first->last_step() + 1);
  const auto last = post(direction::upload, cancelled->last_step() + 1);
  jobs.cancel(*cancelled);
  CHECK(cancelled->cut_short());
  CHECK(shared.host == initial_step);

  shared.stream = first->last_step();
  CHECK(run_all() == 6);
  CHECK(shared.host == cancelled->last_step());
  CHECK_FALSE(last->released());
}

TEST_CASE_METHOD(bare_lane,
                 "a job that is cancelled midway is let go once its running slice ends") {
  const auto work = post(direction::upload, initial_step + 1);
  shared.stream = work->step(0);
  REQUIRE(jobs.renew_offer());
  const std::uint32_t running = jobs.claim().value_or(99);
  auto cancelled = std::async(std::launch::async, [&] { jobs.cancel(*work); });
  while (jobs.demand() != 0) std::this_thread::yield();
  CHECK_FALSE(work->released());
  CHECK(shared.host == initial_step);

  jobs.run(running);
  cancelled.get();
  CHECK(work->cut_short());
  CHECK(run_all() == 0);
  CHECK(shared.host == work->last_step());
}

TEST_CASE_METHOD(bare_lane, "a closed queue opens every gate and copies nothing") {
  const auto before = post(direction::upload, initial_step + 1);
  jobs.close();
  const auto after = post(direction::upload, before->last_step() + 1);
  shared.stream = after->step(0);
  CHECK(run_all() == 0);
  CHECK(before->cut_short());
  CHECK(after->cut_short());
  CHECK(steps_between(shared.host, after->last_step()) == 0);
}

TEST_CASE_METHOD(bare_lane, "closing opens the gates even if a slice never ends, and for good") {
  const auto work = post(direction::download, initial_step + 1);
  shared.stream = work->step(1);
  const auto slices = claim_all();
  jobs.close();
  const std::uint32_t opened = shared.host;
  CHECK(steps_between(opened, work->last_step()) == 0);
  for (const auto slice : slices) jobs.run(slice);
  CHECK(shared.host == opened);
  CHECK(work->cut_short());
}

TEST_CASE("workers that are stuck in one queue's slices leave another queue attended") {
  std::promise<void> unstick;
  const auto unstuck = unstick.get_future().share();
  std::atomic<int> stuck{0};
  std::array<flags, 2> shared;
  std::array<std::byte, 2> slots{};
  worker_team workers(3, false);
  REQUIRE(workers.start());
  const auto post = [&](flags& words, std::size_t slices, const host_stage& stage) {
    auto work = std::make_shared<job>(direction::upload,
                                      std::vector<chunk>{{0, slices, slots.data(), 1, 0, 0}}, stage,
                                      2, initial_step + 1);
    workers.post(workers.open_queue(words), work);
    return work;
  };
  const auto slow = post(shared[0], 2, [&](std::size_t, std::byte*, std::size_t) {
    ++stuck;
    unstuck.wait();
  });
  const auto other = post(shared[1], 1, [](std::size_t, std::byte*, std::size_t) {});
  const auto soon = [](const auto& done) {
    for (backoff wait; !done() && wait.waited() < std::chrono::seconds(10);) wait.pause();
    return done();
  };

  std::this_thread::sleep_for(std::chrono::milliseconds(20));  // Lets the workers fall asleep.
  shared[0].stream = slow->step(0);
  CHECK(soon([&] { return stuck == 2; }));
  shared[1].stream = other->step(0);
  CHECK(soon([&] { return other->released(); }));
  unstick.set_value();
}

TEST_CASE("a worker serves busy queues in turn, and an urgent one first") {
  constexpr std::size_t slices = 4;
  std::array<flags, 4> shared;
  std::array<std::byte, slices> slots{};
  std::promise<void> go;
  std::string order;
  worker_team workers(1, false);
  REQUIRE(workers.start());
  std::vector<std::shared_ptr<job>> jobs;
  const auto post = [&](std::size_t count, bool urgent, const host_stage& stage) {
    flags& words = shared.at(jobs.size());
    words.stream = initial_step + 1;
    jobs.push_back(std::make_shared<job>(direction::upload,
                                         std::vector<chunk>{{0, count, slots.data(), 1, 0, 0}},
                                         stage, 1, initial_step + 1, urgent));
    workers.post(workers.open_queue(words), jobs.back());
  };
  const auto noting = [&](char name) {
    return [&order, name](std::size_t, std::byte*, std::size_t) { order += name; };
  };
  // The first job keeps the worker until all the others are posted.
  std::atomic<bool> kept{false};
  post(1, false, [&kept, gone = go.get_future().share()](std::size_t, std::byte*, std::size_t) {
    kept = true;
    gone.wait();
  });
  while (!kept) std::this_thread::yield();
  post(slices, false, noting('a'));
  post(slices, false, noting('b'));
  post(slices, true, noting('!'));
  go.set_value();
  for (const auto& each : jobs) {
    while (!each->released()) std::this_thread::yield();
  }
  CHECK(order == "!!!!abababab");
}
