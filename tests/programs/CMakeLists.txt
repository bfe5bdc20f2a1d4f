# Tests that need a process, a library or a compiler run of their own.

foreach(name IN ITEMS defaults exit fork save_at_exit)
  add_library(cuferry_${name} OBJECT ${name}.cpp)
  target_link_libraries(cuferry_${name} PUBLIC cuferry_support)
  cuferry_add_model_executable(model_${name} $<TARGET_OBJECTS:cuferry_${name}>)
  add_executable(gpu_${name} $<TARGET_OBJECTS:cuferry_${name}>)
  target_link_libraries(gpu_${name} PRIVATE cuferry_support)
endforeach()
find_package(OpenMP REQUIRED COMPONENTS CXX)
target_link_libraries(cuferry_defaults PRIVATE OpenMP::OpenMP_CXX)

foreach(on IN ITEMS model gpu)
  foreach(way IN ITEMS return exit exit_from_thread idle static static_from_thread graph slow
                       many_held)
    set(runs 10)
    if(way MATCHES "slow|many_held")
      set(runs 1)
    endif()
    add_test(NAME ${on}.exit.${way}
             COMMAND ${CMAKE_COMMAND} -DPROGRAM=$<TARGET_FILE:${on}_exit> -DWAY=${way} -DRUNS=${runs}
                     -P ${CMAKE_CURRENT_SOURCE_DIR}/repeat.cmake)
    set_tests_properties(${on}.exit.${way} PROPERTIES SKIP_REGULAR_EXPRESSION "Skipped")
    list(APPEND leaking ${on}.exit.${way})
  endforeach()
  foreach(way IN ITEMS save slow_stream other_thread busy_thread lost unchecked kill)
    cuferry_add_test(${on}.save_at_exit.${way} ${on}_save_at_exit ${way})
  endforeach()
  cuferry_add_test(${on}.fork ${on}_fork)
  foreach(way IN ITEMS settings priority openmp binding)
    cuferry_add_test(${on}.defaults.${way} ${on}_defaults ${way})
  endforeach()
  set_tests_properties(${on}.defaults.openmp PROPERTIES ENVIRONMENT OMP_PROC_BIND=true)
  target_link_libraries(${on}_defaults PRIVATE OpenMP::OpenMP_CXX)
endforeach()
# What outlives cuferry's exit handler is leaked on purpose, and a forked child lacks the threads
# that own the parent's memory.
set_tests_properties(${leaking} model.fork model.save_at_exit.save model.save_at_exit.slow_stream
                     model.save_at_exit.other_thread model.save_at_exit.lost
                     model.save_at_exit.unchecked model.save_at_exit.busy_thread
                     model.defaults.priority
                     PROPERTIES ENVIRONMENT LSAN_OPTIONS=detect_leaks=0)

add_executable(gpu_held_sms held_sms.cpp)
target_link_libraries(gpu_held_sms PRIVATE cuferry_support cuferry_support_kernels)
foreach(way IN ITEMS one_thread every_sm prepared)
  cuferry_add_test(gpu.held_sms.${way} gpu_held_sms ${way})
endforeach()

add_executable(gpu_first_launch first_launch.cpp)
target_link_libraries(gpu_first_launch PRIVATE cuferry_support cuferry_support_kernels)
cuferry_add_test(gpu.first_launch gpu_first_launch)
set_tests_properties(gpu.first_launch PROPERTIES ENVIRONMENT CUDA_MODULE_LOADING=LAZY)
cuferry_add_test(gpu.first_launch.serialised gpu_first_launch serialised)
set_tests_properties(
  gpu.first_launch.serialised
  PROPERTIES ENVIRONMENT
             "CUDA_MODULE_LOADING=LAZY;CUDA_DEVICE_MAX_CONNECTIONS=1;CUDA_LAUNCH_BLOCKING=1")

if(TARGET CUDA::nvtx3)
  add_library(nvtx_profiler SHARED nvtx_profiler.cpp)
  target_link_libraries(nvtx_profiler PRIVATE CUDA::nvtx3)
  cuferry_add_model_executable(model_nvtx nvtx.cpp)
  target_link_libraries(model_nvtx PRIVATE nvtx_profiler)
  cuferry_add_test(model.nvtx.linked model_nvtx linked)
  cuferry_add_test(model.nvtx model_nvtx)
  set_tests_properties(model.nvtx PROPERTIES ENVIRONMENT
                       NVTX_INJECTION64_PATH=$<TARGET_FILE:nvtx_profiler>)
endif()

foreach(name IN ITEMS first_library second_library first_hidden_library second_hidden_library)
  add_library(${name} SHARED library.cpp)
  set_target_properties(${name} PROPERTIES CUDA_RUNTIME_LIBRARY None)
  if(name MATCHES hidden)
    set_target_properties(${name} PROPERTIES CXX_VISIBILITY_PRESET hidden
                                             VISIBILITY_INLINES_HIDDEN ON)
    target_link_libraries(${name} PRIVATE cuferry_development)
  else()
    target_link_libraries(${name} PRIVATE cuferry::cuferry cuferry_warnings)
  endif()
  target_compile_definitions(${name} PRIVATE LIBRARY=${name})
  # Without inlining, every function is a symbol that the dynamic linker could bind elsewhere.
  target_compile_options(${name} PRIVATE -O0)
  target_link_libraries(model_tests PRIVATE ${name})
endforeach()

cuferry_add_model_executable(model_libraries_at_exit libraries_at_exit.cpp)
target_link_libraries(model_libraries_at_exit PRIVATE first_hidden_library second_hidden_library)
cuferry_add_test(model.libraries_at_exit model_libraries_at_exit)
set_tests_properties(model.libraries_at_exit PROPERTIES ENVIRONMENT LSAN_OPTIONS=detect_leaks=0)

add_executable(gpu_two_libraries two_libraries.cpp)
foreach(name IN ITEMS first_kernel_library second_kernel_library)
  add_library(${name} SHARED kernel_library.cu)
  target_compile_definitions(${name} PRIVATE ROUND_TRIP=${name})
  target_compile_options(${name} PRIVATE -Xcompiler=-O0)
  target_link_libraries(${name} PRIVATE cuferry_development)
  target_link_libraries(gpu_two_libraries PRIVATE ${name} cuferry_support)
endforeach()
cuferry_add_test(gpu.two_libraries gpu_two_libraries)

add_library(cuferry_compiles OBJECT must_not_compile.cpp)
target_link_libraries(cuferry_compiles PRIVATE cuferry_development)

cuferry_add_model_executable(model_no_exceptions no_exceptions.cpp)
set_source_files_properties(no_exceptions.cpp PROPERTIES COMPILE_OPTIONS -fno-exceptions)
cuferry_add_test(compile.no_exceptions model_no_exceptions)

# CUDA 13 keeps CCCL in a folder of its own.
list(TRANSFORM CUDAToolkit_INCLUDE_DIRS APPEND /cccl OUTPUT_VARIABLE cccl)
set(include_flags ${CUDAToolkit_INCLUDE_DIRS} ${cccl} ${PROJECT_SOURCE_DIR}/include)
list(TRANSFORM include_flags PREPEND -I)

function(cuferry_add_includes_test name headers)
  add_test(NAME compile.${name}
           COMMAND ${CMAKE_COMMAND} -DCOMPILER=${CMAKE_CXX_COMPILER} "-DHEADERS=${headers}"
                   "-DFLAGS=${include_flags};${ARGN}" -P ${CMAKE_CURRENT_SOURCE_DIR}/includes.cmake)
endfunction()

cuferry_add_includes_test(compiled_mode cuferry.hpp -DCUFERRY_SEPARATE_COMPILATION)
cuferry_add_includes_test(handles_alone "policy.hpp;transfer.hpp")

if(TARGET cuferry::shared)
  cuferry_add_test(
    package.exports ${CMAKE_COMMAND} -DLIBRARY=$<TARGET_FILE:cuferry::shared> -DNM=${CMAKE_NM}
    -DREADELF=${CMAKE_READELF} -DHEADER=${PROJECT_SOURCE_DIR}/include/cuferry/cuferry.h -P
    ${CMAKE_CURRENT_SOURCE_DIR}/exports.cmake)
endif()

function(cuferry_add_misuse_test macro message)
  string(TOLOWER "compile.${macro}" name)
  cuferry_add_test(${name} ${CMAKE_CXX_COMPILER} -std=c++17 -fsyntax-only -D${macro}
                   -DCUFERRY_SEPARATE_COMPILATION ${include_flags}
                   ${CMAKE_CURRENT_SOURCE_DIR}/must_not_compile.cpp)
  set_tests_properties(${name} PROPERTIES PASS_REGULAR_EXPRESSION "cuferry: ${message}")
endfunction()

cuferry_add_misuse_test(DIFFERENT_TYPES "the source and the destination have different")
cuferry_add_misuse_test(NOT_BITWISE "the element type can't be copied bitwise")
cuferry_add_misuse_test(READ_ONLY "the destination is read-only")
cuferry_add_misuse_test(DIFFERENT_RANKS "the source and the destination have different ranks")
cuferry_add_misuse_test(POINTER_TO_ENTRIES "")
set_tests_properties(compile.pointer_to_entries PROPERTIES PASS_REGULAR_EXPRESSION "deleted")
cuferry_add_misuse_test(TEMPORARY_SOURCE "a temporary container")
cuferry_add_misuse_test(TEMPORARY_DESTINATION "a temporary container")
