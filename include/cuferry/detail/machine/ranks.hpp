#pragma once

#include <cuferry/detail/common/macros.hpp>

#include <climits>
#include <cstdlib>
#include <initializer_list>

CUFERRY_DETAIL_BEGIN

/// The number of tasks on node `node`, from Slurm's list such as "4(x2),3". Zero if it has none.
inline long slurm_tasks_on(long node, const char* list) {
  for (char* next = nullptr;; list = next + 1) {
    const long tasks = std::strtol(list, &next, 10);
    long nodes = 1;
    if (next[0] == '(' && next[1] == 'x') nodes = std::strtol(next + 2, &next, 10);
    if (node < nodes) return tasks;
    if (*next == ')') ++next;
    if (*next != ',' || nodes < 1) return 0;
    node -= nodes;
  }
}

/// How many processes a launcher started on this node.
CUFERRY_COLD inline int local_ranks() {
  const auto value_of = [](const char* name) {
    const char* const text = std::getenv(name);  // NOLINT(concurrency-mt-unsafe)
    return text != nullptr ? text : "";
  };
  const auto number_in = [&](const char* name) { return std::strtol(value_of(name), nullptr, 10); };
  const auto is_count = [](long ranks) { return ranks > 0 && ranks < INT_MAX; };
  for (const char* name :
       {"LOCAL_WORLD_SIZE", "LOCAL_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS"}) {
    if (is_count(number_in(name))) return static_cast<int>(number_in(name));
  }
  // Slurm comes last, because one of its tasks may be the launcher of all the ranks.
  const long tasks =
      slurm_tasks_on(number_in("SLURM_NODEID"), value_of("SLURM_STEP_TASKS_PER_NODE"));
  return is_count(tasks) ? static_cast<int>(tasks) : 1;
}

CUFERRY_DETAIL_END
