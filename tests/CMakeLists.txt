cuferry_require(Catch2 3.4 catch2=3.5.4 https://github.com/catchorg/Catch2.git v3.5.4)

# Each name is a file of test cases. Those in api/ run both on the model and on a GPU.
set(api bad_input batch caller_state chunks deadlock engine file file_async file_errors file_replace
        kernel large memcpy ordering pinned_memory policy random range reset scheduling strided
        transfer)
set(faults contention disk failure machine shapes)
set(unit lane line_copy numbers plan route strides system windows)
foreach(folder IN ITEMS api faults unit)
  list(TRANSFORM ${folder} REPLACE ".+" "${folder}/\\0_test.cpp" OUTPUT_VARIABLE ${folder}_sources)
endforeach()

add_library(cuferry_api_tests OBJECT ${api_sources} api/per_thread_unit.cpp)
# It is built with a flag of its own.
set_source_files_properties(api/per_thread_unit.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_link_libraries(cuferry_api_tests PUBLIC cuferry_support Catch2::Catch2)

cuferry_add_model_executable(model_tests model_main.cpp api/convert_test.cpp ${faults_sources} ${unit_sources})
target_link_libraries(model_tests PRIVATE cuferry_api_tests)
# faults/disk_test.cpp stands between cuferry and these calls.
target_link_options(model_tests PRIVATE
                    LINKER:--wrap=pread,--wrap=pwrite,--wrap=fsync,--wrap=openat,--wrap=renameat)

# Most of a file's build time is the library's inline code, so files share a translation unit.
set_target_properties(
  cuferry_api_tests model_tests
  PROPERTIES UNITY_BUILD ON
             UNITY_BUILD_BATCH_SIZE 11
             UNITY_BUILD_CODE_BEFORE_INCLUDE "// NOLINTNEXTLINE(bugprone-suspicious-include)")

# Only nvcc builds the real convert, so its cases are compiled twice.
list(APPEND api convert)
add_executable(gpu_tests gpu_main.cpp api/convert_on_gpu.cu)
target_link_libraries(gpu_tests PRIVATE cuferry_api_tests cuferry_support cuferry_support_kernels)

add_library(cuferry_lifetime OBJECT programs/lifetime.cpp)
target_link_libraries(cuferry_lifetime PUBLIC cuferry_support)
cuferry_add_model_executable(model_lifetime $<TARGET_OBJECTS:cuferry_lifetime>)
add_executable(gpu_lifetime $<TARGET_OBJECTS:cuferry_lifetime>)
target_link_libraries(gpu_lifetime PRIVATE cuferry_support)

# Every test is a process with a time limit, so that a hang is a failure.
function(cuferry_add_test name)
  add_test(NAME ${name} COMMAND ${ARGN})
  set_tests_properties(${name} PROPERTIES TIMEOUT 300)
  if(name MATCHES "^gpu|large$")
    set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 4)
  endif()
endfunction()

# Catch2 3.4 exits with the number of failures, so four of them would look like a skip.
function(cuferry_add_catch_test name program topic)
  cuferry_add_test(${name} ${program} --abort --filenames-as-tags "[#${topic}_test]~[.]")
endfunction()

foreach(topic IN LISTS api faults unit)
  cuferry_add_catch_test(model.${topic} model_tests ${topic})
endforeach()
foreach(topic IN LISTS api)
  cuferry_add_catch_test(gpu.${topic} gpu_tests ${topic})
endforeach()
cuferry_add_test(gpu.convert.all_pairs gpu_tests --abort "[all_pairs]")
cuferry_add_test(gpu.convert.large gpu_tests --abort "[large]")
set_tests_properties(model.large gpu.large gpu.convert.large PROPERTIES RESOURCE_LOCK memory)

# With one hardware queue and synchronous launches, a hidden dependency between streams hangs.
foreach(topic IN ITEMS deadlock random)
  cuferry_add_catch_test(gpu.${topic}.serialised gpu_tests ${topic})
  set_tests_properties(gpu.${topic}.serialised PROPERTIES ENVIRONMENT
                       "CUDA_DEVICE_MAX_CONNECTIONS=1;CUDA_LAUNCH_BLOCKING=1")
endforeach()

foreach(way IN ITEMS return exit static fork save stuck kill)
  cuferry_add_test(model.lifetime.${way} model_lifetime ${way})
  cuferry_add_test(gpu.lifetime.${way} gpu_lifetime ${way})
endforeach()

add_executable(gpu_first_launch programs/first_launch.cpp)
target_link_libraries(gpu_first_launch PRIVATE cuferry_support cuferry_support_kernels)
cuferry_add_test(gpu.first_launch gpu_first_launch)
set_tests_properties(gpu.first_launch PROPERTIES ENVIRONMENT CUDA_MODULE_LOADING=LAZY)

# What outlives cuferry's exit handler is leaked on purpose, and a forked child lacks the threads
# that own the parent's memory.
foreach(way IN ITEMS return exit fork save)
  set_tests_properties(model.lifetime.${way} PROPERTIES ENVIRONMENT LSAN_OPTIONS=detect_leaks=0)
endforeach()

foreach(name IN ITEMS first_library second_library)
  add_library(${name} SHARED programs/library.cpp)
  set_target_properties(${name} PROPERTIES CUDA_RUNTIME_LIBRARY None)
  target_compile_definitions(${name} PRIVATE STAGED_COPIES_AFTER_ONE=${name})
  # Without inlining, every function is a symbol that the dynamic linker could bind elsewhere.
  target_compile_options(${name} PRIVATE -O0)
  target_link_libraries(${name} PRIVATE cuferry_development)
endforeach()
target_link_libraries(model_tests PRIVATE first_library second_library)

add_executable(gpu_two_libraries programs/two_libraries.cpp)
foreach(name IN ITEMS first_kernel_library second_kernel_library)
  add_library(${name} SHARED programs/kernel_library.cu)
  target_compile_definitions(${name} PRIVATE ROUND_TRIP=${name})
  target_compile_options(${name} PRIVATE -Xcompiler=-O0)
  target_link_libraries(${name} PRIVATE cuferry_development)
  target_link_libraries(gpu_two_libraries PRIVATE ${name} cuferry_support)
endforeach()
cuferry_add_test(gpu.two_libraries gpu_two_libraries)

add_library(cuferry_compiles OBJECT programs/must_not_compile.cpp)
target_link_libraries(cuferry_compiles PRIVATE cuferry_development)

function(cuferry_add_misuse_test macro message)
  string(TOLOWER "compile.${macro}" name)
  # CUDA 13 keeps CCCL in a folder of its own.
  list(TRANSFORM CUDAToolkit_INCLUDE_DIRS APPEND /cccl OUTPUT_VARIABLE cccl)
  set(toolkit ${CUDAToolkit_INCLUDE_DIRS} ${cccl})
  list(TRANSFORM toolkit PREPEND -I)
  cuferry_add_test(${name} ${CMAKE_CXX_COMPILER} -std=c++17 -fsyntax-only -D${macro} ${toolkit}
                   -I${PROJECT_SOURCE_DIR}/include
                   ${CMAKE_CURRENT_SOURCE_DIR}/programs/must_not_compile.cpp)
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

cuferry_add_test(
  package ${CMAKE_COMMAND} -DSOURCE=${PROJECT_SOURCE_DIR} -DWORK=${CMAKE_CURRENT_BINARY_DIR}/package
  -DCOMPILER=${CMAKE_CXX_COMPILER} -DTOOLKIT=${CUDAToolkit_BIN_DIR}/..
  -DGENERATOR=${CMAKE_GENERATOR} -P ${CMAKE_CURRENT_SOURCE_DIR}/consumer/run.cmake)
