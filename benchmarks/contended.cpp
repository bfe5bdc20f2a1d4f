// Copies in a program that shares its CPUs or its GPU, where cuferry must not lose to raw.

#include <memory>
#include <optional>
#include <string>

#include "busy_cpus.hpp"
#include "runners.hpp"
#include "support/pattern.hpp"
#include "workloads.hpp"

namespace bench {
namespace {

using namespace support;

/// What the copies contend with.
struct contention {
  std::string name;
  int spinning_threads = 0;
  bool openmp_region = false;
  std::optional<runner_setup> copiers{};    ///< The processes that copy instead of this one.
  std::optional<runner_setup> neighbour{};  ///< A process that only runs beside the copies.

  [[nodiscard]] std::string prefix() const { return "contended/" + name + "/"; }
};

/// The threads and processes of a `contention`, which all of its cases share.
struct running_contention {
  explicit running_contention(const contention& setting) {
    if (setting.copiers) copiers.emplace(*setting.copiers);
    if (setting.neighbour) neighbour.emplace(*setting.neighbour);
    if (setting.spinning_threads > 0) spinning.emplace(setting.spinning_threads);
  }

  std::optional<runners> copiers;
  std::optional<runners> neighbour;
  std::optional<busy_threads> spinning;
};

matchup amid(const contention& setting, workload work) {
  const running_contention& running =
      kept_for(setting.prefix(), [&] { return std::make_unique<running_contention>(setting); });
  work.openmp_region = setting.openmp_region;
  return running.copiers ? running.copiers->running(work) : in_this_process(work);
}

contention with_threads(int count) { return {std::to_string(count) + "_threads", count}; }

contention in_processes(const std::string& name, const runner_setup& copiers) {
  return {name, 0, false, copiers};
}

/// A workload whose calls take many milliseconds needs longer for a mean.
constexpr schedule long_calls{0.4};

void add(const contention& setting, const std::string& name, const workload& work,
         const std::optional<target>& goal, const schedule& plan = {}) {
  add_case_without_twin(setting.prefix() + name, 1, [=](benchmark::State& state) {
    race_by_mean(state, amid(setting, work), goal, plan);
  });
}

void add_blocking(const contention& setting) {
  const bool workers_get_cpu = setting.spinning_threads == 12 || setting.spinning_threads == 16;
  for (const way towards : {way::up, way::down}) {
    for (const std::size_t bytes : {4_KiB, 64_KiB, 256_KiB, 1_MiB, 4_MiB, 16_MiB, 256_MiB}) {
      add(setting, name_of(towards, bytes), {form::blocking, towards, bytes},
          workers_get_cpu && bytes >= 4_MiB ? at_least(1.5, 3) : at_least(0.9, 1),
          bytes > 16_MiB ? long_calls : schedule{});
    }
  }
}

void add_async(const contention& setting) {
  for (const way towards : {way::up, way::down}) {
    for (const std::size_t bytes : {4_KiB, 1_MiB}) {
      add(setting, "async/" + name_of(towards, bytes), {form::async_and_sync, towards, bytes},
          at_least(bytes == 4_KiB ? 0.7 : 0.9, 1));
    }
  }
}

void add_uploads_between_kernels(const contention& setting) {
  workload work{form::async_and_sync, way::up, 4_KiB, 100, 50us};
  add(setting, "kernels/default", work, at_least(0.6, 0.9), {0.25});
  work.read_now = true;
  add(setting, "kernels/read_now", work, at_least(0.95, 1), {0.25});
}

/// The aim is the gain of this process, which OpenMP has not bound.
void add_bound_by_openmp(way towards, double must) {
  runner_setup bound;
  bound.shell_command = "export OMP_PROC_BIND=true";
  bound.role = "openmp";
  const contention setting = in_processes("omp_proc_bind", bound);
  const workload work{form::blocking, towards, 256_MiB};
  add_case_without_twin(setting.prefix() + name_of(towards, work.bytes), 1, [=](auto& state) {
    const matchup sides = amid(setting, work);
    const auto times =
        alternate(state, {sides.ours, sides.raw, in_this_process(work).ours}, long_calls);
    sides.verify();
    score_against_raw(state, times, at_least(must, mean(times[1]) / mean(times[2])));
  });
}

void add_first_call_at_nice_19() {
  runner_setup niced;
  niced.role = "nice";
  add({"nice_19", 16, false, niced}, name_of(way::up, 64_MiB), {form::blocking, way::up, 64_MiB},
      std::nullopt, long_calls);
}

}  // namespace

void add_contended_cases() {
  add_bound_by_openmp(way::up, 4);
  add_bound_by_openmp(way::down, 2.5);

  runner_setup one_core;
  one_core.cpus = 1;
  runner_setup computing;
  computing.role = "compute";
  for (const contention& setting :
       {with_threads(12), with_threads(16), with_threads(48), contention{"openmp", 0, true},
        in_processes("one_core", one_core), in_processes("8_processes", runner_setup{8}),
        contention{"shared_gpu", 0, false, std::nullopt, computing}}) {
    add_blocking(setting);
    add_async(setting);
    add_uploads_between_kernels(setting);
  }
  add_first_call_at_nice_19();
}

}  // namespace bench
