# What the tests, benchmarks and examples share. None of it reaches a consumer.

include(FetchContent)

set(CMAKE_CUDA_COMPILER "${CUDAToolkit_NVCC_EXECUTABLE}")
enable_language(C CUDA)

set(CMAKE_C_STANDARD 99)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_CUDA_STANDARD 17)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_EXTENSIONS OFF)

add_library(cuferry_warnings INTERFACE)
target_compile_options(cuferry_warnings INTERFACE
  "$<$<COMPILE_LANGUAGE:C,CXX>:-Wall;-Wextra;-Wpedantic;-Wshadow;-Wconversion>")
target_link_libraries(cuferry_compiled PRIVATE cuferry_warnings)

add_library(cuferry_development INTERFACE)
target_link_libraries(cuferry_development INTERFACE cuferry::compiled cuferry_warnings)

# Builds an executable that runs on the CPU model instead of the CUDA runtime.
function(cuferry_add_model_executable name)
  add_executable(${name} ${ARGN})
  set_target_properties(${name} PROPERTIES CUDA_RUNTIME_LIBRARY None)
  target_link_libraries(${name} PRIVATE cuferry_model cuferry_support)
endfunction()

# Finds a package. If it is missing, gets it from conda-forge where there is micromamba, and
# otherwise builds it from source.
function(cuferry_require name oldest conda_package repository tag)
  set(prefix "${CUFERRY_DEPENDENCY_DIR}/${name}")
  find_package(${name} ${oldest} CONFIG QUIET GLOBAL PATHS "${prefix}")
  if(${name}_FOUND)
    return()
  endif()
  find_program(CUFERRY_MICROMAMBA micromamba)
  if(CUFERRY_MICROMAMBA)
    message(STATUS "Getting ${conda_package} from conda-forge")
    execute_process(
      COMMAND "${CUFERRY_MICROMAMBA}" create --yes --quiet --prefix "${prefix}" --override-channels
              --channel conda-forge ${conda_package} COMMAND_ERROR_IS_FATAL ANY)
    find_package(${name} ${oldest} CONFIG REQUIRED GLOBAL PATHS "${prefix}")
  else()
    FetchContent_Declare(${name} GIT_REPOSITORY ${repository} GIT_TAG ${tag} GIT_SHALLOW ON SYSTEM)
    FetchContent_MakeAvailable(${name})
  endif()
endfunction()

set(CUFERRY_DEPENDENCY_DIR "${PROJECT_BINARY_DIR}/dependencies"
    CACHE PATH "Where missing test and benchmark libraries are installed")
