set(BENCHMARK_ENABLE_TESTING OFF)
set(BENCHMARK_ENABLE_INSTALL OFF)
cuferry_require(benchmark 1.7 benchmark=1.8.4 https://github.com/google/benchmark.git v1.8.4)
find_package(OpenMP REQUIRED COMPONENTS CXX)

add_executable(first_copy first_copy.cpp)
target_link_libraries(first_copy PRIVATE cuferry_support benchmark::benchmark)

# What the benchmarks share with the processes that they start.
add_library(
  cuferry_benchmark_code STATIC busy_cpus.cpp copies.cpp harness.cpp packing.cpp runners.cpp score_table.cpp
                                short_form.cpp stretches.cpp traffic.cpp workloads.cpp)
target_link_libraries(cuferry_benchmark_code PUBLIC cuferry_support cuferry_support_kernels
                                                    benchmark::benchmark
                                             PRIVATE OpenMP::OpenMP_CXX)

add_executable(workload_runner workload_runner.cpp)
target_link_libraries(workload_runner PRIVATE cuferry_benchmark_code)

add_executable(shared_node ../examples/8_shared_node.cpp)
target_link_libraries(shared_node PRIVATE cuferry_development)

add_executable(
  cuferry_benchmarks
  batches.cpp compression.cpp containers.cu contended.cpp conversions.cu cub_batch.cu disk.cpp files.cpp frames.cpp
  fresh_memory.cpp held_streams.cpp indexed.cu latency.cpp main.cpp memory_kinds.cpp overhead.cpp processes.cpp
  repeated_steps.cu reshaping.cu scheduling.cpp sharing.cpp small_copies.cpp strided.cpp throughput.cpp)
# The time to compile is measured too.
list(JOIN CUDAToolkit_INCLUDE_DIRS " -isystem " toolkit)
set_source_files_properties(
  processes.cpp
  PROPERTIES COMPILE_DEFINITIONS
             "COMPILE_COMMAND=\"${CMAKE_CXX_COMPILER} -I${PROJECT_SOURCE_DIR}/include -isystem ${toolkit}\"")
target_link_libraries(cuferry_benchmarks PRIVATE cuferry_benchmark_code CUDA::cublas)
add_dependencies(cuferry_benchmarks first_copy shared_node workload_runner)

add_custom_target(run_benchmarks COMMAND cuferry_benchmarks --benchmark_out=results.json
                  USES_TERMINAL)
add_custom_target(run_quick_benchmarks COMMAND cuferry_benchmarks --quick
                                               --benchmark_out=quick_results.json USES_TERMINAL)

if(CUFERRY_BUILD_TESTS)
  # The program picks its cases before it looks for a GPU, so a renamed case shows on any machine.
  add_test(NAME benchmarks.short_form COMMAND cuferry_benchmarks --quick)
  set_tests_properties(
    benchmarks.short_form PROPERTIES ENVIRONMENT CUDA_VISIBLE_DEVICES=-1
                                     PASS_REGULAR_EXPRESSION "The short form has")
endif()
