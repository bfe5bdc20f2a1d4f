include(CMakeFindDependencyMacro)

# FindThreads needs it, and a project may have enabled only CUDA.
enable_language(CXX)
find_dependency(Threads)
find_dependency(CUDAToolkit 12.0)
find_dependency(libcudacxx CONFIG HINTS "${CUDAToolkit_LIBRARY_DIR}/cmake")

include("${CMAKE_CURRENT_LIST_DIR}/cuferry-targets.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/cuferry-compiled.cmake")
