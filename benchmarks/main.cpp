#include <cuda_runtime_api.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <optional>
#include <sstream>
#include <string>
#include <string_view>

#include "copies.hpp"
#include "harness.hpp"
#include "stretches.hpp"
#include "support/buffers.hpp"
#include "support/pattern.hpp"

namespace {

/// Removes an option from the command line, and returns what follows its name.
std::optional<std::string> take_option(int& argc, char** argv, std::string_view name) {
  char** const found = std::find_if(argv + 1, argv + argc, [&](std::string_view word) {
    return name.back() == '=' ? word.substr(0, name.size()) == name : word == name;
  });
  if (found == argv + argc) return std::nullopt;
  std::string rest(*found + name.size());
  std::rotate(found, found + 1, argv + argc);
  --argc;
  return rest;
}

void add_all_cases() {
  bench::add_throughput_cases();
  bench::add_latency_cases();
  bench::add_fresh_memory_cases();
  bench::add_overhead_cases();
  bench::add_scheduling_cases();
  bench::add_sharing_cases();
  bench::add_batch_cases();
  bench::add_strided_cases();
  bench::add_indexed_cases();
  bench::add_reshaping_cases();
  bench::add_repeated_step_cases();
  bench::add_conversion_cases();
  bench::add_compression_cases();
  bench::add_file_cases();
  bench::add_container_cases();
  bench::add_process_cases();
  bench::add_small_copy_cases();
  bench::add_memory_kind_cases();
  bench::add_held_stream_cases();
  // From here on the cases bring a load, which an engine may remember for a while.
  bench::add_frame_cases();
  bench::add_contended_cases();
}

}  // namespace

int main(int argc, char** argv) try {
  const bool quick = take_option(argc, argv, "--quick").has_value();
  const bool check = take_option(argc, argv, "--check").has_value();
  if (const auto text = take_option(argc, argv, "--time_factor=")) {
    double factor = 0;
    if (!(std::istringstream(*text) >> factor) || factor <= 0) {
      std::fputs("--time_factor takes a number above zero\n", stderr);
      return EXIT_FAILURE;
    }
    bench::set_time_factor(factor);
  }
  benchmark::Initialize(&argc, argv, [] {
    std::puts(
        "--quick          run a few cases of every family, in about two minutes\n"
        "--check          exit with an error if a figure misses its target\n"
        "--time_factor=N  give the cases that run for a set time N times as long\n");
    benchmark::PrintDefaultHelp();
  });
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return EXIT_FAILURE;
  add_all_cases();
  if (quick) bench::keep_short_form();
  if (!support::has_gpu()) return support::exit_code_without_gpu();

  cudaDeviceProp gpu{};
  support::cuda_try(cudaGetDeviceProperties(&gpu, 0));
  benchmark::AddCustomContext("gpu", gpu.name);
  using support::operator""_GiB;
  bench::prepare_copies(1_GiB);
  const bool succeeded = bench::run_cases();
  benchmark::Shutdown();

  const int misses = bench::print_scores();
  return !succeeded || (check && misses > 0) ? EXIT_FAILURE : EXIT_SUCCESS;
} catch (const std::exception& failure) {
  std::fprintf(stderr, "cuferry_benchmarks: %s\n", failure.what());
  return EXIT_FAILURE;
}
