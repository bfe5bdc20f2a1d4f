// Cases that need processes of their own: a first copy, few CPUs, a quota, ranks, and the compiler.

#include <unistd.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <memory>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

#include "copies.hpp"
#include "runners.hpp"
#include "support/pattern.hpp"

namespace bench {
namespace {

using namespace support;
namespace fs = std::filesystem;

/// The words of a command's output that are numbers. Throws unless it succeeds.
std::vector<double> numbers_from(const std::string& command) {
  FILE* const output = ::popen(command.c_str(), "r");  // NOLINT(bugprone-command-processor)
  if (output == nullptr) throw std::runtime_error(command + " did not start");
  std::vector<double> numbers;
  for (std::array<char, 64> word{}; std::fscanf(output, "%63s", word.data()) == 1;) {
    double number = 0;
    if (std::istringstream(word.data()) >> number) numbers.push_back(number);
  }
  if (::pclose(output) != 0) throw std::runtime_error(command + " failed");
  return numbers;
}

void first_copy(benchmark::State& state) {
  const auto by = [](const char* who) -> contender {
    return [who] { return numbers_from(sibling("first_copy") + " " + who).at(0); };
  };
  const auto times = race(state, {by("cuferry"), by("raw")}, false);
  state.counters["cuferry_ms"] = times[0] * 1e3;
  state.counters["raw_ms"] = times[1] * 1e3;
  score(state, "times_raw", times[1] / times[0], at_least(3, 5));
}

/// Compiles a file that makes one copy.
void compile_with(const std::string& options) {
  numbers_from(
      "printf '#include <cuferry/cuferry.hpp>\\n"
      "void f(void* a, void* b, int n) { cuferry::memcpy(a, b, n); }' | " COMPILE_COMMAND
      " -std=c++17 -O2 -x c++ -c - -o /dev/null " +
      options);
}

/// The header-only compile takes seconds and hardly varies, so it runs once. The short compiles
/// come first, and bring the compiler into the page cache.
void compile_time(benchmark::State& state) {
  const double separate = seconds_of([] { compile_with("-DCUFERRY_SEPARATE_COMPILATION"); }, 3);
  const double header_only =
      race(state, {[] { return seconds_of([] { compile_with(""); }); }}, false)[0];
  score(state, "header_only_seconds", header_only, std::nullopt);
  score(state, "separate_seconds", separate, at_most(header_only / 5, 0.5));
}

constexpr std::size_t confined_bytes = 12'000'000;
constexpr auto confined_pause = 10ms;

void on_few_cpus(benchmark::State& state, const std::string& prefix, int cpus, way towards) {
  const runners& bound =
      kept_for(prefix, [&] { return std::make_unique<runners>(runner_setup{1, cpus}); });
  const auto work = workload{form::blocking, towards, confined_bytes}.after_pause(confined_pause);
  race_by_mean(state, bound.running(work), at_least(0.95), {0.8, 0.05});
}

/// It makes a cgroup for one child, under CUFERRY_CGROUP, and removes it again.
void under_quota(benchmark::State& state, int cpus, const workload& work) {
  const char* const parent = std::getenv("CUFERRY_CGROUP");  // NOLINT(concurrency-mt-unsafe)
  if (parent == nullptr) {
    state.SkipWithError(
        "skipped: CUFERRY_CGROUP names no cgroup whose children can have a cpu.max");
    return;
  }
  const fs::path group = fs::path(parent) / ("cuferry-" + std::to_string(::getpid()));
  const auto remove = [](const fs::path* made) { ::rmdir(made->c_str()); };
  const std::unique_ptr<const fs::path, decltype(remove)> made(&group, remove);
  fs::create_directory(group);
  if (!(std::ofstream(group / "cpu.max") << cpus * 100'000 << " 100000" << std::flush)) {
    throw std::runtime_error("can't set a quota in " + group.string());
  }
  runner_setup joining;
  joining.shell_command = "echo $$ >\"" + (group / "cgroup.procs").string() + '"';
  const runners confined(joining);
  // A stretch spans several of the quota's periods, so a contender is throttled for its own use.
  race_by_mean(state, confined.running(work), at_least(0.95), {3, 0.4});
}

void add_confined(int cpus) {
  const std::string few_cpus = "few_cpus/" + std::to_string(cpus) + "/";
  for (const way towards : {way::up, way::down}) {
    add_case(few_cpus + name_of(towards, confined_bytes), 1,
             [=](auto& state) { on_few_cpus(state, few_cpus, cpus, towards); });
  }
  const std::string quota = "quota/" + std::to_string(cpus) + "/";
  for (const way towards : {way::up, way::down}) {
    const workload steady{form::blocking, towards, confined_bytes};
    add_case(quota + "paced/" + name_of(towards), 1,
             [=](auto& state) { under_quota(state, cpus, steady.after_pause(confined_pause)); });
    add_case(quota + "steady/" + name_of(towards), 1,
             [=](auto& state) { under_quota(state, cpus, steady); });
  }
}

void four_ranks(benchmark::State& state, const std::string& launcher, const std::string& options) {
  if (numbers_from("command -v " + launcher + " | wc -l").at(0) == 0) {
    state.SkipWithError(("skipped: there is no " + launcher).c_str());
    return;
  }
  std::vector<double> printed;  // Each rank's rate up, rate down and workers.
  const auto ranks = [&] { printed = numbers_from(launcher + options + sibling("shared_node")); };
  race(state, {[&] { return seconds_of(ranks); }}, false);
  for (const way towards : {way::up, way::down}) {
    const contender link = rotating_copy{towards, 1_GiB}.link();
    const double link_rate = 1_GiB / quantile({link(), link(), link()}, 0.5) / 1e9;
    double together = 0;
    for (std::size_t rank = 0; rank < 4; ++rank) {
      together += printed.at(3 * rank + (towards == way::up ? 0 : 1));
    }
    state.counters[name_of(towards) + "_GBps"] = together;
    score(state, name_of(towards) + "_of_link", together / link_rate, at_least(0.85));
  }
  state.counters["workers"] = printed.at(2);
}

}  // namespace

void add_process_cases() {
  add_case("first_copy/1GiB", 3, first_copy);
  add_case_without_twin("compile", 1, compile_time);
  for (const int cpus : {1, 2}) add_confined(cpus);
  add_case("ranks/torchrun", 1, [](auto& state) {
    four_ranks(state, "torchrun", " --standalone --nproc-per-node 4 --no-python ");
  });
  add_case("ranks/mpirun", 1,
           [](auto& state) { four_ranks(state, "mpirun", " -n 4 --bind-to none "); });
}

}  // namespace bench
