#include <cuferry/detail/machine/cpu_budget.hpp>
#include <cuferry/detail/workers/worker_placement.hpp>

#include <catch2/catch_test_macros.hpp>

#include <chrono>
#include <future>

using namespace cuferry::detail;

namespace {

/// Runs `action` on a new thread that is bound to the CPU on which it starts, and returns that.
template <class Action>
cpu_set on_one_cpu(const Action& action) {
  const auto bound = [&] {
    cpu_set one;
    one.add(static_cast<std::size_t>(::sched_getcpu()));
    one.confine_thread();
    action();
    return one;
  };
  return std::async(std::launch::async, bound).get();
}

}  // namespace

TEST_CASE("a worker keeps off the caller's CPU while the CPUs are crowded, and only then") {
  const cpu_set all = process_cpus();
  if (all.count() < 2) SKIP("there is one CPU");
  worker_placement placement(all, 1);
  cpu_set callers = on_one_cpu([&] { placement.note_caller(); });
  cpu_set crowded;
  cpu_set free;
  on_one_cpu([&] {
    worker_placement::worker& own = placement.take();
    placement.settle(own, true);
    crowded = cpu_set::of_thread(0);
    placement.settle(own, false);
    free = cpu_set::of_thread(0);
    worker_placement::leave(own);
  });
  callers &= crowded;
  CHECK(callers.count() == 0);
  CHECK(free == all);
}

TEST_CASE("a worker that stalls in its slice gets the caller's CPU until the slice is done") {
  const cpu_set all = process_cpus();
  const auto now = worker_placement::clock::now();
  worker_placement placement(all, 1);
  std::promise<void> began;
  std::promise<void> go_on;
  cpu_set in_piece;
  cpu_set afterwards;
  auto worker = std::async(std::launch::async, [&] {
    worker_placement::worker& own = placement.take();
    own.begin_slice(now);
    began.set_value();
    go_on.get_future().wait();
    in_piece = cpu_set::of_thread(0);
    own.end_slice();
    placement.settle(own, false);
    afterwards = cpu_set::of_thread(0);
    worker_placement::leave(own);
  });
  began.get_future().wait();
  CHECK(placement.fetch_stalled(now - std::chrono::seconds(1)) == 0);
  const cpu_set callers = on_one_cpu([&] {
    for (backoff wait; placement.fetch_stalled(now) == 0;) wait.pause();
  });
  go_on.set_value();
  worker.get();
  CHECK(in_piece == callers);
  CHECK(afterwards == all);
  CHECK(placement.fetch_stalled(now) == 0);
}
