cmake_minimum_required(VERSION 3.25)
project(cuferry_python LANGUAGES CXX)

option(CUFERRY_PYTHON_MODEL "Link the CPU model of CUDA instead of the runtime, for the tests" OFF)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)
find_package(CUDAToolkit REQUIRED)

set(CMAKE_POSITION_INDEPENDENT_CODE ON)
# An sdist brings the C++ library with it, in the folder that pyproject.toml names.
set(cuferry_root "${PROJECT_SOURCE_DIR}/library")
if(NOT EXISTS "${cuferry_root}")
  set(cuferry_root "${PROJECT_SOURCE_DIR}/../..")
endif()
# A wheel's data folder stands for the environment's prefix, so cuferry-run lands on the path.
if(SKBUILD AND NOT CUFERRY_PYTHON_MODEL)
  set(CUFERRY_BUILD_RUN ON)
  set(CMAKE_INSTALL_BINDIR "${SKBUILD_DATA_DIR}/bin")
  set(CMAKE_INSTALL_LIBEXECDIR "${SKBUILD_DATA_DIR}/libexec")
endif()
add_subdirectory("${cuferry_root}" cuferry)

if(CUFERRY_PYTHON_MODEL)
  include("${cuferry_root}/cmake/development.cmake")
  add_subdirectory("${cuferry_root}/tests/model" model)
else()
  if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
    set(CMAKE_CUDA_ARCHITECTURES all-major)
  endif()
  if(NOT DEFINED CMAKE_CUDA_COMPILER)
    set(CMAKE_CUDA_COMPILER "${CUDAToolkit_NVCC_EXECUTABLE}")
  endif()
  enable_language(CUDA)
endif()

include(cmake/dlpack.cmake)

nanobind_add_module(
  _native NOMINSIZE NB_SUPPRESS_WARNINGS
  native/call.cpp
  native/checks.cpp
  native/conversions.cu
  native/copies.cpp
  native/dlpack.cpp
  native/files.cpp
  native/module.cpp
  native/move.cpp
  native/tensor.cpp
  native/transfer.cpp)
target_link_libraries(_native PRIVATE cuferry::compiled dlpack_header)

if(CUFERRY_PYTHON_MODEL)
  # The module exports the model's runtime calls, and the tests make their device memory with them.
  target_link_libraries(_native PRIVATE cuferry_development cuferry_model)
  set_target_properties(_native PROPERTIES CUDA_RUNTIME_LIBRARY None)
  set_source_files_properties(
    native/conversions.cu PROPERTIES LANGUAGE CXX
                                     INCLUDE_DIRECTORIES "${cuferry_root}/tests/model/include")
else()
  target_sources(_native PRIVATE native/kernels.cu)
  set_target_properties(_native PROPERTIES CUDA_VISIBILITY_PRESET hidden)
  # The frameworks bring CUDA runtimes of their own, whose symbols must not mix with this one's.
  target_link_options(_native PRIVATE LINKER:--exclude-libs,ALL)
endif()

install(TARGETS _native LIBRARY DESTINATION cuferry)
