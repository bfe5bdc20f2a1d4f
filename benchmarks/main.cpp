#include <cuda_runtime_api.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "copies.hpp"
#include "harness.hpp"
#include "support/buffers.hpp"
#include "support/pattern.hpp"

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  const int given = argc;
  argc = static_cast<int>(std::remove(argv, argv + argc, std::string_view("--check")) - argv);
  const bool check = argc != given;
  benchmark::Initialize(&argc, argv, [] {
    std::puts("--check  exit with an error if a figure misses its target\n");
    benchmark::PrintDefaultHelp();
  });
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return EXIT_FAILURE;
  if (!support::has_gpu()) return support::exit_code_without_gpu();

  cudaDeviceProp gpu{};
  support::cuda_try(cudaGetDeviceProperties(&gpu, 0));
  benchmark::AddCustomContext("gpu", gpu.name);
  using support::operator""_GiB;
  bench::prepare_copies(1_GiB);
  bench::add_throughput_cases();
  bench::add_latency_cases();
  bench::add_fresh_memory_cases();
  bench::add_overhead_cases();
  bench::add_scheduling_cases();
  bench::add_sharing_cases();
  bench::add_batch_cases();
  bench::add_strided_cases();
  bench::add_conversion_cases();
  bench::add_file_cases();
  bench::add_container_cases();
  bench::add_process_cases();
  const bool succeeded = bench::run_cases();
  benchmark::Shutdown();

  const int misses = bench::print_scores();
  return !succeeded || (check && misses > 0) ? EXIT_FAILURE : EXIT_SUCCESS;
}
