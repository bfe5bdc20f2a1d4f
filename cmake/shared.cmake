# Adds cuferry::shared: libcuferry.so, with the kernels, all conversions and a CUDA runtime of its own.

if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(CMAKE_CUDA_ARCHITECTURES all-major)
endif()
if(NOT DEFINED CMAKE_CUDA_COMPILER)
  set(CMAKE_CUDA_COMPILER "${CUDAToolkit_NVCC_EXECUTABLE}")
endif()
enable_language(CUDA)

set(generated "${PROJECT_BINARY_DIR}/shared")
file(CONFIGURE OUTPUT "${generated}/host.cpp" CONTENT "#include <cuferry/src.hpp>\n")
file(CONFIGURE OUTPUT "${generated}/kernels.cu" CONTENT "#include <cuferry/src.cuh>\n")
file(CONFIGURE OUTPUT "${generated}/exports.map" CONTENT "{ global: cuferry_*; local: *; };\n")

add_library(cuferry_shared SHARED "${generated}/host.cpp" "${generated}/kernels.cu")
add_library(cuferry::shared ALIAS cuferry_shared)
# Before version 1, each minor release may change the ABI.
set_target_properties(
  cuferry_shared
  PROPERTIES OUTPUT_NAME cuferry
             EXPORT_NAME shared
             VERSION ${PROJECT_VERSION}
             SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR}
             CUDA_RUNTIME_LIBRARY Static)
target_compile_definitions(cuferry_shared PUBLIC CUFERRY_SEPARATE_COMPILATION
                                          PRIVATE CUFERRY_EXPORT_API)
target_link_libraries(cuferry_shared PUBLIC cuferry)
target_link_options(cuferry_shared PRIVATE "LINKER:--version-script=${generated}/exports.map")
