#include <cuferry/detail/machine/cpu_budget.hpp>
#include <cuferry/detail/os/threads.hpp>

#include <catch2/catch_test_macros.hpp>

#include <cstdlib>
#include <future>

using namespace cuferry::detail;

TEST_CASE("a thread that binds itself confines neither the budget nor our threads") {
  const cpu_set all = process_cpus();
  const int budget = cpu_budget();
  cpu_set ours;
  const int seen = std::async(std::launch::async, [&] {
                     cpu_set one;
                     one.add(static_cast<std::size_t>(::sched_getcpu()));
                     one.confine_thread();
                     thread_group started;
                     started.start(1, [&] { ours = cpu_set::of_thread(0); });
                     return cpu_budget();
                   }).get();
  CHECK(seen == budget);
  CHECK(ours == all);
}

TEST_CASE("a set holds CPUs beyond the first 1,024") {
  cpu_set cpus;
  for (const std::size_t cpu : {0U, 1024U, 8191U}) cpus.add(cpu);
  CHECK(cpus.count() == 3);
  CHECK(cpus.contains(8191));
}

TEST_CASE("the ranks of Slurm and DeepSpeed count") {
  CHECK(slurm_tasks_on(0, "8") == 8);
  CHECK(slurm_tasks_on(1, "4(x2),3,2(x10)") == 4);
  CHECK(slurm_tasks_on(2, "4(x2),3,2(x10)") == 3);
  CHECK(slurm_tasks_on(12, "4(x2),3,2(x10)") == 2);
  CHECK(slurm_tasks_on(13, "4(x2),3,2(x10)") == 0);
  CHECK(slurm_tasks_on(1, "4(x") == 0);

  // NOLINTBEGIN(concurrency-mt-unsafe)
  ::setenv("SLURM_STEP_TASKS_PER_NODE", "1,6", 1);
  ::setenv("SLURM_NODEID", "1", 1);
  CHECK(local_ranks() == 6);
  ::setenv("LOCAL_SIZE", "8", 1);
  CHECK(local_ranks() == 8);
  for (const char* name : {"SLURM_STEP_TASKS_PER_NODE", "SLURM_NODEID", "LOCAL_SIZE"})
    ::unsetenv(name);
  // NOLINTEND(concurrency-mt-unsafe)
}
