set(BENCHMARK_ENABLE_TESTING OFF)
set(BENCHMARK_ENABLE_INSTALL OFF)
cuferry_require(benchmark 1.7 benchmark=1.8.4 https://github.com/google/benchmark.git v1.8.4)
find_package(OpenMP REQUIRED COMPONENTS CXX)

add_executable(first_copy first_copy.cpp)
target_link_libraries(first_copy PRIVATE cuferry_support benchmark::benchmark)

add_executable(confined_copy confined_copy.cpp)
target_link_libraries(confined_copy PRIVATE cuferry_support benchmark::benchmark)

add_executable(shared_node ../examples/8_shared_node.cpp)
target_link_libraries(shared_node PRIVATE cuferry_development)

add_executable(
  cuferry_benchmarks
  batches.cpp busy_cpus.cpp containers.cu conversions.cu copies.cpp cub_batch.cu disk.cpp files.cpp
  fresh_memory.cpp harness.cpp latency.cpp main.cpp overhead.cpp processes.cpp scheduling.cpp
  score_table.cpp sharing.cpp strided.cpp throughput.cpp traffic.cpp)
# The time to compile is measured too.
list(JOIN CUDAToolkit_INCLUDE_DIRS " -isystem " toolkit)
set_source_files_properties(
  processes.cpp
  PROPERTIES COMPILE_DEFINITIONS
             "COMPILE_COMMAND=\"${CMAKE_CXX_COMPILER} -I${PROJECT_SOURCE_DIR}/include -isystem ${toolkit}\"")
target_link_libraries(cuferry_benchmarks PRIVATE cuferry_support cuferry_support_kernels
                                                 benchmark::benchmark CUDA::cublas OpenMP::OpenMP_CXX)
add_dependencies(cuferry_benchmarks confined_copy first_copy shared_node)

add_custom_target(run_benchmarks COMMAND cuferry_benchmarks --check --benchmark_out=results.json
                  USES_TERMINAL)
