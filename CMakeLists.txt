cmake_minimum_required(VERSION 3.25)

file(READ include/cuferry/version.h cuferry_version_header)
string(REGEX MATCH "MAJOR ([0-9]+).*MINOR ([0-9]+).*PATCH ([0-9]+)" _ "${cuferry_version_header}")

project(
  cuferry
  VERSION ${CMAKE_MATCH_1}.${CMAKE_MATCH_2}.${CMAKE_MATCH_3}
  DESCRIPTION "Host-device transfers at the speed of the link"
  LANGUAGES CXX)

option(CUFERRY_BUILD_SHARED "Build libcuferry.so, for other languages" OFF)
option(CUFERRY_BUILD_RUN "Build cuferry-run, which speeds up unchanged programs" OFF)
option(CUFERRY_BUILD_TESTS "Build the tests, which need Catch2" OFF)
option(CUFERRY_BUILD_BENCHMARKS "Build the benchmarks, which need Google Benchmark" OFF)
option(CUFERRY_BUILD_EXAMPLES "Build the examples and the demo" OFF)
option(CUFERRY_BUILD_REPORT "Build cuferry-report, which the benchmarks include" OFF)
option(CUFERRY_INSTALL "Add the install rules" ${PROJECT_IS_TOP_LEVEL})

include(GNUInstallDirs)

find_package(Threads REQUIRED)
find_package(CUDAToolkit 12.0 REQUIRED)
find_package(libcudacxx CONFIG REQUIRED HINTS "${CUDAToolkit_LIBRARY_DIR}/cmake")

add_library(cuferry INTERFACE)
add_library(cuferry::cuferry ALIAS cuferry)
# CMake can't ask for a feature of a language that the consumer has not enabled.
target_compile_features(
  cuferry INTERFACE
  $<IF:$<BOOL:$<CXX_COMPILER_ID>>,cxx_std_17,$<$<BOOL:$<CUDA_COMPILER_ID>>:cuda_std_17>>)
target_include_directories(cuferry INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                             $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
# This gives a host compiler cuda::std::span. Linking CCCL's target would add its definitions too.
target_include_directories(
  cuferry SYSTEM INTERFACE $<TARGET_PROPERTY:libcudacxx::libcudacxx,INTERFACE_INCLUDE_DIRECTORIES>)
# The runtime follows the consumer's CUDA_RUNTIME_LIBRARY property, and is static where it is unset.
set(cuferry_runtime "$<UPPER_CASE:$<TARGET_PROPERTY:CUDA_RUNTIME_LIBRARY>>")
target_link_libraries(
  cuferry
  INTERFACE CUDA::toolkit
            Threads::Threads
            ${CMAKE_DL_LIBS}
            "$<$<STREQUAL:${cuferry_runtime},SHARED>:CUDA::cudart>"
            "$<$<STREQUAL:${cuferry_runtime},STATIC>:CUDA::cudart_static>"
            "$<$<STREQUAL:${cuferry_runtime},>:CUDA::cudart_static>")

# An unoptimised build would copy slowly.
if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set_property(CACHE CMAKE_BUILD_TYPE PROPERTY VALUE Release)
endif()

include(cmake/cuferry-compiled.cmake)
if(CUFERRY_BUILD_SHARED)
  include(cmake/shared.cmake)
endif()
if(CUFERRY_INSTALL)
  include(cmake/install.cmake)
endif()

if(CUFERRY_BUILD_TESTS OR CUFERRY_BUILD_BENCHMARKS OR CUFERRY_BUILD_EXAMPLES
   OR CUFERRY_BUILD_REPORT)
  include(cmake/development.cmake)
  enable_testing()
  add_subdirectory(tests/model EXCLUDE_FROM_ALL)
  add_subdirectory(tests/support EXCLUDE_FROM_ALL)
endif()
if(CUFERRY_BUILD_TESTS)
  add_subdirectory(tests)
endif()
if(CUFERRY_BUILD_BENCHMARKS)
  add_subdirectory(benchmarks)
endif()
if(CUFERRY_BUILD_REPORT OR CUFERRY_BUILD_BENCHMARKS)
  add_subdirectory(benchmarks/report)
endif()
if(CUFERRY_BUILD_EXAMPLES)
  add_subdirectory(examples)
endif()
if(CUFERRY_BUILD_RUN)
  add_subdirectory(examples/run)
endif()
