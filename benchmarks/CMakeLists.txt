set(BENCHMARK_ENABLE_TESTING OFF)
set(BENCHMARK_ENABLE_INSTALL OFF)
cuferry_require(benchmark 1.7 benchmark=1.8.4 https://github.com/google/benchmark.git v1.8.4)

add_executable(first_copy first_copy.cpp)
target_link_libraries(first_copy PRIVATE cuferry_support benchmark::benchmark)

add_executable(
  cuferry_benchmarks
  batches.cpp conversions.cu copies.cpp cub_batch.cu disk.cpp files.cpp fresh_memory.cpp harness.cpp
  latency.cpp main.cpp overhead.cpp scheduling.cpp sharing.cpp strided.cpp throughput.cpp
  traffic.cpp)
target_link_libraries(cuferry_benchmarks PRIVATE cuferry_support cuferry_support_kernels
                                                 benchmark::benchmark CUDA::cublas)
add_dependencies(cuferry_benchmarks first_copy)

add_custom_target(run_benchmarks COMMAND cuferry_benchmarks --check --benchmark_out=results.json
                  USES_TERMINAL)
